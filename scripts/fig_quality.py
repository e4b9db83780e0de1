from typing import Any

from feedbench.presenting.figures.quality import fig_quality
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_quality(quality_csv=job.input("quality")))
