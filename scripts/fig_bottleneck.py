from typing import Any

from feedbench.presenting.figures.loader_models import fig_bottleneck
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_bottleneck(bottlenecks_csv=job.input("bottlenecks")))
