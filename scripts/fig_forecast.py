from pathlib import Path
from typing import Any

from feedbench.presenting.figures.forecast import forecast
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(forecast(Path(snakemake.output.png).parents[1]))
