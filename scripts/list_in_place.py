from typing import Any

from feedbench.preparing.in_place import InPlaceSettings, list_in_place
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, InPlaceSettings) as job:
    list_in_place(job.settings, job.input("listing"), job.input("manifest"), job.optional_input("filter"), out=job.out)
