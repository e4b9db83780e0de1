from pathlib import Path
from typing import Any

from feedbench.presenting.figures.loader_models import batch_time
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(batch_time(Path(snakemake.output.png).parents[1]))
