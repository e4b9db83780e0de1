from typing import Any

from feedbench.preparing.annotations.selection import filter_samples
from feedbench.preparing.annotations.settings import FilterSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, FilterSettings) as job:
    listing, workers = job.optional_input("listing"), job.optional_input("workers")
    job.note(filter_samples(job.settings, records=job.input("records"), listing=listing, workers=workers, out=job.out))
