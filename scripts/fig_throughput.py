from pathlib import Path
from typing import Any

from feedbench.presenting.figures.loaders import throughput
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(throughput(Path(snakemake.output.png).parents[1]))
