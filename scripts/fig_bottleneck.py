from pathlib import Path
from typing import Any

from feedbench.presenting.figures.loader_models import bottleneck
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(bottleneck(Path(snakemake.output.png).parents[1]))
