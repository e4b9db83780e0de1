from typing import Any

from feedbench.preparing.audit import merge_audit
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake) as job:
    job.note(merge_audit(listing=job.input("listing"), shards=job.inputs("shards"), out=job.out))
