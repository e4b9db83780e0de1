from typing import Any

from feedbench.presenting.figures.encodings import fig_encodings
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_encodings(stores_csv=job.input("stores"), previews_npz=job.input("previews")))
