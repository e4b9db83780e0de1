from typing import Any

from feedbench.studies.layouts.arrays import gather_arrays
from feedbench.studies.layouts.settings import ArraySettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ArraySettings) as job:
    job.note(gather_arrays(job.settings, out=job.out))
