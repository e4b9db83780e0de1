from pathlib import Path
from typing import Any

from feedbench.presenting.figures.network import scaling
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(scaling(Path(snakemake.output.png).parents[1]))
