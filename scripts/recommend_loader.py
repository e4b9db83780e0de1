from typing import Any

from feedbench.studies.advice.recommendation import recommend_loader
from feedbench.studies.advice.settings import RecommendSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, RecommendSettings) as job:
    loaders, quality, training = job.input("loaders"), job.input("quality"), job.optional_input("training")
    job.note(recommend_loader(job.settings, loaders=loaders, quality=quality, training=training, out=job.out))
