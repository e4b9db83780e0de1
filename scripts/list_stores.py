from typing import Any

from feedbench.preparing.encoding.settings import StoreTableSettings
from feedbench.preparing.encoding.store_table import list_stores
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, StoreTableSettings) as job:
    parts, packs = job.inputs("parts"), job.inputs("packs")
    job.note(list_stores(job.settings, sample=job.input("sample"), parts=parts, packs=packs, out=job.out))
