from typing import Any

from feedbench.presenting.figures.annotations import fig_workers
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_workers(workers_csv=job.input("workers")))
