from pathlib import Path
from typing import Any

from feedbench.presenting.figures.layouts import compression
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(compression(Path(snakemake.output.png).parents[1]))
