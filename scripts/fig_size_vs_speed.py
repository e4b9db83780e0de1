from typing import Any

from feedbench.presenting.figures.loaders import fig_size_vs_speed
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_size_vs_speed(ranking_csv=job.input("ranking")))
