from typing import Any

from feedbench.studies.advice.forecast import make_forecast
from feedbench.studies.advice.settings import ForecastSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ForecastSettings) as job:
    loaders, recommendation, check = job.input("loaders"), job.input("recommendation"), job.input("check")
    sample, network, bucket = job.input("sample"), job.optional_input("network"), job.optional_input("bucket")
    job.note(make_forecast(job.settings, sample, loaders, recommendation, check, network, out=job.out, bucket=bucket))
