from typing import Any

from feedbench.studies.loaders.runs import measure_loader
from feedbench.studies.loaders.settings import MeasureSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, MeasureSettings) as job:
    data = job.optional_input("pack") or job.input("sample")
    job.note(measure_loader(job.settings, data, job.inputs("references"), out=job.out, machine=job.site.machine))
