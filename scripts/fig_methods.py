from pathlib import Path
from typing import Any

from feedbench.presenting.figures.training import methods
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(methods(Path(snakemake.output.png).parents[1]))
