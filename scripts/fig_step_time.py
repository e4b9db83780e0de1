from typing import Any

from feedbench.presenting.figures.training import fig_step_time
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    figure = fig_step_time(
        fits_csv=job.input("training_fits"),
        points_csv=job.input("training_points"),
        predictions_csv=job.input("training_predictions"),
    )
    job.save(figure)
