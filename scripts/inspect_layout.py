from typing import Any

from feedbench.studies.layouts.existing import inspect_layout
from feedbench.studies.layouts.settings import InspectSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, InspectSettings) as job:
    inspect_layout(job.settings, out=job.out)
