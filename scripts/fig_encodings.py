from pathlib import Path
from typing import Any

from feedbench.presenting.figures.encodings import encodings
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(encodings(Path(snakemake.output.png).parents[1]))
