from typing import Any

from feedbench.preparing.annotations.selection import list_selected
from feedbench.preparing.annotations.settings import SelectionSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, SelectionSettings) as job:
    manifest, records = job.optional_input("manifest"), job.optional_input("records")
    job.note(list_selected(job.settings, filtered=job.input("filter"), manifest=manifest, records=records, out=job.out))
