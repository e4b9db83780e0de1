from typing import Any

from feedbench.presenting.figures.training import fig_methods
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_methods(fits_csv=job.input("training_fits")))
