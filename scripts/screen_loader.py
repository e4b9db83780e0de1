from typing import Any

from feedbench.studies.loaders.runs import screen_loaders
from feedbench.studies.loaders.settings import MeasureSettings
from feedbench.workflow.members import running_together
from feedbench.workflow.planning.finalists import candidate_tasks

snakemake: Any

with running_together(snakemake, MeasureSettings) as job:
    screen_loaders(candidate_tasks(job.waiting), everyone=candidate_tasks(job.members), machine=job.site.machine)
