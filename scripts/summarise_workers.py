from typing import Any

from feedbench.preparing.annotations.settings import WorkerSettings
from feedbench.preparing.annotations.workers import summarise_workers
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, WorkerSettings) as job:
    job.note(summarise_workers(job.settings, records=job.input("records"), out=job.out))
