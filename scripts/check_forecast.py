from typing import Any

from feedbench.studies.advice.check import check_forecast
from feedbench.studies.advice.settings import CheckSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, CheckSettings) as job:
    confirmed, training = job.spawned_inputs("finalists", "confirmed"), job.optional_input("training")
    job.note(
        check_forecast(job.settings, job.input("loaders"), confirmed, training, out=job.out, machine=job.site.machine)
    )
