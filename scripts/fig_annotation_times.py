from pathlib import Path
from typing import Any

from feedbench.presenting.figures.annotations import annotation_times_figure
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(annotation_times_figure(Path(snakemake.output.png).parents[1]))
