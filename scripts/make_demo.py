from typing import Any

from feedbench.preparing.demo import DemoSettings, make_demo
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, DemoSettings) as job:
    make_demo(job.settings, out=job.out)
