from typing import Any

from feedbench.studies.network.fits import fit_network
from feedbench.studies.network.settings import FitSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, FitSettings) as job:
    job.note(fit_network(job.settings, measured=job.inputs("measured"), out=job.out))
