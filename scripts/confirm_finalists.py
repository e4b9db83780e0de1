from typing import Any

from feedbench.studies.loaders.runs import confirm_finalists
from feedbench.studies.loaders.settings import ConfirmSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ConfirmSettings) as job:
    job.note(confirm_finalists(job.settings, tuned=job.inputs("tuned"), out=job.out, machine=job.site.machine))
