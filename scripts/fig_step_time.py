from pathlib import Path
from typing import Any

from feedbench.presenting.figures.training import step_time
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(step_time(Path(snakemake.output.png).parents[1]))
