from pathlib import Path
from typing import Any

from feedbench.presenting.figures.loader_models import worker_scaling
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(worker_scaling(Path(snakemake.output.png).parents[1]))
