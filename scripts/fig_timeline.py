from typing import Any

from feedbench.presenting.figures.network import fig_timeline
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_timeline(timeline_csv=job.input("timeline"), schedules_csv=job.input("schedules")))
