from pathlib import Path
from typing import Any

from feedbench.studies.training.profile import profile_training
from feedbench.studies.training.settings import ProfileSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, ProfileSettings) as job:
    machine, log = job.site.machine, Path(snakemake.log[0])
    job.note(profile_training(job.settings, out=job.out, machine=machine, threads=job.threads, log=log))
