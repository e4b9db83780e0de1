from typing import Any

from feedbench.preparing.audit import AuditSettings, audit_shard
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, AuditSettings) as job:
    audit_shard(job.settings, listing=job.input("listing"), out=job.out)
