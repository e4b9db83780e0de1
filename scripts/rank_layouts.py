from typing import Any

from feedbench.studies.layouts.summary import rank_layouts
from feedbench.workflow.jobs import running
from feedbench.workflow.members import member_outputs

snakemake: Any

with running(snakemake) as job:
    job.note(rank_layouts(readings=member_outputs(job.inputs("readings")), out=job.out))
