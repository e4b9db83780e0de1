from typing import Any

from feedbench.studies.training.settings import LogFitSettings
from feedbench.studies.training.study import fit_training_logs
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, LogFitSettings) as job:
    job.note(fit_training_logs(job.settings, out=job.out))
