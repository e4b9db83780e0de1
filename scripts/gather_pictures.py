from typing import Any

from feedbench.preparing.contact_sheet import SheetSettings, gather_pictures
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, SheetSettings) as job:
    gather_pictures(job.settings, listing=job.input("listing"), manifest=job.input("manifest"), out=job.out)
