from pathlib import Path
from typing import Any

from feedbench.presenting.figures.layouts import layouts
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(layouts(Path(snakemake.output.png).parents[1]))
