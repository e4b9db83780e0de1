from pathlib import Path
from typing import Any

from feedbench.presenting.figures.training import training_throughput
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(training_throughput(Path(snakemake.output.png).parents[1]))
