from typing import Any

from feedbench.preparing.export.writing import finish_export
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake) as job:
    job.note(finish_export(choice=job.input("choice"), out=job.out, threads=job.threads))
