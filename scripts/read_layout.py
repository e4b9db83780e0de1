from typing import Any

from feedbench.studies.layouts.reading import read_layout
from feedbench.studies.layouts.settings import ReadSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ReadSettings) as job:
    file, data = job.input("file"), job.optional_input("data")
    job.note(read_layout(job.settings, file=file, data=data, out=job.out, machine=job.site.machine))
