from typing import Any

from feedbench.studies.advice.quality import measure_quality
from feedbench.studies.advice.settings import QualitySettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, QualitySettings) as job:
    job.note(measure_quality(job.settings, job.input("sample"), job.inputs("parts"), out=job.out, threads=job.threads))
