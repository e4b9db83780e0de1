from typing import Any

from feedbench.presenting.figures.loaders import fig_throughput
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_throughput(ranking_csv=job.input("ranking"), loaders_csv=job.input("loaders")))
