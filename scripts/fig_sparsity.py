from pathlib import Path
from typing import Any

from feedbench.presenting.figures.network import sparsity
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(sparsity(Path(snakemake.output.png).parents[1]))
