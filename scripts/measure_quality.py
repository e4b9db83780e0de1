from typing import Any

from feedbench.studies.advice.quality import measure_quality
from feedbench.studies.advice.settings import QualitySettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, QualitySettings) as job:
    sample, parts, recipe = job.input("sample"), job.inputs("parts"), job.optional_input("recipe")
    job.note(measure_quality(job.settings, sample, parts, recipe, out=job.out, threads=job.threads))
