from pathlib import Path
from typing import Any

from feedbench.presenting.figures.annotations import workers_figure
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(workers_figure(Path(snakemake.output.png).parents[1]))
