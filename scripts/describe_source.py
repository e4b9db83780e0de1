from typing import Any

from feedbench.preparing.encoding.source_references import describe_source
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake) as job:
    describe_source(sample=job.input("sample"), out=job.out, threads=job.threads)
