from typing import Any

from feedbench.presenting.figures.loader_models import fig_worker_scaling
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    figure = fig_worker_scaling(
        ranking_csv=job.input("ranking"),
        loader_fits_csv=job.input("loader_fits"),
        loaders_csv=job.input("loaders"),
    )
    job.save(figure)
