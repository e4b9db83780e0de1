from typing import Any

from feedbench.preparing.annotations.records import read_annotations
from feedbench.preparing.annotations.settings import ReadingSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ReadingSettings) as job:
    job.note(read_annotations(job.settings, out=job.out, processes=job.threads))
