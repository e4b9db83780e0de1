from typing import Any

from feedbench.presenting.figures.annotations import fig_filter
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_filter(filter_csv=job.input("filter")))
