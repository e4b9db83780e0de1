from typing import Any

from feedbench.presenting.figures.annotations import fig_annotation_times
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    figure = fig_annotation_times(
        annotation_times_csv=job.input("annotation_times"),
        annotation_totals_csv=job.input("annotation_totals"),
    )
    job.save(figure)
