from typing import Any

from feedbench.presenting.figures.network import fig_sparsity
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    figure = fig_sparsity(
        sparsity_csv=job.input("sparsity"),
        schedules_csv=job.input("schedules"),
        layer_densities_csv=job.input("layer_densities"),
        selection_csv=job.optional_input("selection"),
    )
    job.save(figure)
