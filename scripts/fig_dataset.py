from pathlib import Path
from typing import Any

from feedbench.presenting.figures.dataset import dataset
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(dataset(Path(snakemake.output.png).parents[1]))
