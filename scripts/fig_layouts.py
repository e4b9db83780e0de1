from typing import Any

from feedbench.presenting.figures.layouts import fig_layouts
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_layouts(layouts_csv=job.input("layouts")))
