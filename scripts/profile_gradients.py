from typing import Any

from feedbench.studies.network.profiling import profile_gradients
from feedbench.studies.network.settings import GradientSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, GradientSettings) as job:
    job.note(profile_gradients(job.settings, out=job.out, machine=job.site.machine))
