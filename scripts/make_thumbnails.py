from typing import Any

from feedbench.studies.layouts.arrays import make_thumbnails
from feedbench.studies.layouts.settings import ThumbnailSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ThumbnailSettings) as job:
    make_thumbnails(job.settings, sample=job.input("sample"), out=job.out, threads=job.threads)
