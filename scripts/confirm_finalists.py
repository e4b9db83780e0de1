from typing import Any

from feedbench.studies.loaders.runs import confirm_finalists
from feedbench.studies.loaders.settings import ConfirmSettings
from feedbench.workflow.jobs import running
from feedbench.workflow.members import member_outputs

snakemake: Any

with running(snakemake, ConfirmSettings) as job:
    tuned = member_outputs(job.inputs("tuned"))
    job.note(confirm_finalists(job.settings, tuned=tuned, out=job.out, machine=job.site.machine))
