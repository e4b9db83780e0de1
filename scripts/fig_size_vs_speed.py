from pathlib import Path
from typing import Any

from feedbench.presenting.figures.loaders import size_vs_speed
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(size_vs_speed(Path(snakemake.output.png).parents[1]))
