from typing import Any

from feedbench.preparing.in_place import list_in_place
from feedbench.preparing.sources.protocol import Source
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, Source) as job:
    list_in_place(job.settings, job.input("listing"), job.input("manifest"), job.optional_input("filter"), out=job.out)
