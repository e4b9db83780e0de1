from typing import Any

from feedbench.preparing.encoding.sample_stores import pack_store
from feedbench.preparing.encoding.settings import PackSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, PackSettings) as job:
    pack_store(job.settings, sample=job.input("sample"), parts=job.inputs("parts"), out=job.out)
