from typing import Any

from feedbench.studies.network.loopback import measure_collectives
from feedbench.studies.network.settings import CollectiveSettings
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, CollectiveSettings) as job:
    job.note(measure_collectives(job.settings, out=job.out, machine=job.site.machine, cores=job.site.cores))
