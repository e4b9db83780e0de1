from typing import Any

from feedbench.studies.training.settings import ProfileFitSettings
from feedbench.studies.training.study import fit_training
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ProfileFitSettings) as job:
    job.note(fit_training(job.settings, profile=job.input("profile"), out=job.out))
