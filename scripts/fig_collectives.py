from typing import Any

from feedbench.presenting.figures.network import fig_collectives
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_collectives(collectives_csv=job.input("collectives"), network_fits_csv=job.input("network_fits")))
