from typing import Any

from feedbench.studies.loaders.own_recipe import read_recipe
from feedbench.studies.loaders.settings import RecipeSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, RecipeSettings) as job:
    job.note(read_recipe(job.settings, out=job.out))
