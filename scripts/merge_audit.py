from typing import Any

from feedbench.preparing.audit import MergeSettings, merge_audit
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, MergeSettings) as job:
    job.note(merge_audit(job.settings, listing=job.input("listing"), shards=job.inputs("shards"), out=job.out))
