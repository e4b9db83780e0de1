from typing import Any

from feedbench.studies.advice.forecast import make_forecast
from feedbench.studies.advice.settings import ForecastSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ForecastSettings) as job:
    loaders, recommendation = job.input("loaders"), job.input("recommendation")
    sample, network, bucket = job.input("sample"), job.optional_input("network"), job.optional_input("bucket")
    job.note(make_forecast(job.settings, sample, loaders, recommendation, network, out=job.out, bucket=bucket))
