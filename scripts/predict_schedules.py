from typing import Any

from feedbench.studies.network.predictions import predict_schedules
from feedbench.studies.network.settings import PredictionSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, PredictionSettings) as job:
    fits, profile = job.input("fits"), job.optional_input("profile")
    job.note(predict_schedules(job.settings, fits=fits, profile=profile, out=job.out))
