from typing import Any

from feedbench.presenting.figures.layouts import fig_compression
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_compression(layouts_csv=job.input("layouts")))
