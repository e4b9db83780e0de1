from typing import Any

from feedbench.preparing.export.settings import ShardSettings
from feedbench.preparing.export.writing import export_shard
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ShardSettings) as job:
    job.note(export_shard(job.settings, threads=job.threads))
