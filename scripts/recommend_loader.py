from typing import Any

from feedbench.studies.advice.recommendation import recommend_loader
from feedbench.studies.advice.settings import RecommendSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, RecommendSettings) as job:
    loaders, quality, check = job.input("loaders"), job.input("quality"), job.input("check")
    job.note(recommend_loader(job.settings, loaders, quality, check, job.optional_input("training"), out=job.out))
