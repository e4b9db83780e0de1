from pathlib import Path
from typing import Any

from feedbench.presenting.figures.network import collectives
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(collectives(Path(snakemake.output.png).parents[1]))
