from typing import Any

from feedbench.studies.layouts.summary import rank_layouts
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake) as job:
    job.note(rank_layouts(readings=job.inputs("readings"), out=job.out))
