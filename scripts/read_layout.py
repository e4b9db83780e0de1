from typing import Any

from feedbench.studies.layouts.reading import PlannedReading, read_layouts
from feedbench.studies.layouts.settings import ReadSettings
from feedbench.workflow.members import running_together

snakemake: Any

with running_together(snakemake, ReadSettings) as job:
    readings = [
        PlannedReading(each.settings, each.input("file"), each.optional_input("data"), each.result)
        for each in job.waiting
    ]
    read_layouts(readings, machine=job.site.machine)
