from typing import Any

from feedbench.studies.bucket.settings import BucketSettings
from feedbench.studies.bucket.study import measure_bucket
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, BucketSettings) as job:
    job.note(measure_bucket(job.settings, job.input("listing"), job.input("sample"), out=job.out, threads=job.threads))
