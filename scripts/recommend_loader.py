from typing import Any

from feedbench.studies.advice.recommendation import recommend_loader
from feedbench.studies.advice.settings import RecommendSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, RecommendSettings) as job:
    loaders, quality, check = job.input("loaders"), job.input("quality"), job.input("check")
    recipe, training = job.optional_input("recipe"), job.optional_input("training")
    job.note(recommend_loader(job.settings, loaders, quality, check, recipe, training, out=job.out))
