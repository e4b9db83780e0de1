from typing import Any

from feedbench.preparing.encoding.sample_parts import encode_part
from feedbench.preparing.encoding.settings import PartSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, PartSettings) as job:
    encode_part(job.settings, sample=job.input("sample"), out=job.out, threads=job.threads)
