from typing import Any

from feedbench.studies.layouts.choices import Recipe
from feedbench.studies.layouts.writing import write_layout
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, Recipe) as job:
    job.note(write_layout(job.settings, data=job.input("data"), out=job.out))
