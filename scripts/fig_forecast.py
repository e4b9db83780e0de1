from typing import Any

from feedbench.presenting.figures.forecast import fig_forecast
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_forecast(job.input("utilisation"), job.input("forecast"), job.input("forecast_check")))
