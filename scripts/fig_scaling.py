from typing import Any

from feedbench.presenting.figures.network import fig_scaling
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_scaling(scaling_csv=job.input("scaling")))
