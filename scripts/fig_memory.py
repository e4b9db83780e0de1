from typing import Any

from feedbench.presenting.figures.training import fig_memory
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    figure = fig_memory(
        fits_csv=job.input("training_fits"),
        points_csv=job.input("training_points"),
        predictions_csv=job.input("training_predictions"),
    )
    job.save(figure)
