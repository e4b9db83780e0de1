from typing import Any

from feedbench.presenting.figures.dataset import fig_dataset
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_dataset(manifest_parquet=job.input("manifest")))
