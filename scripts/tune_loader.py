from typing import Any

from feedbench.studies.loaders.runs import tune_loaders
from feedbench.studies.loaders.settings import MeasureSettings
from feedbench.workflow.members import running_together
from feedbench.workflow.planning.finalists import candidate_tasks

snakemake: Any

with running_together(snakemake, MeasureSettings) as job:
    tune_loaders(candidate_tasks(job.waiting), machine=job.site.machine)
