from typing import Any

from feedbench.preparing.listing import ListingSettings, list_source
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ListingSettings) as job:
    job.note(list_source(job.settings, out=job.out))
