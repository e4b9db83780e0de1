from typing import Any

from feedbench.preparing.sample import SampleSettings, draw_sample
from feedbench.workflow.jobs import running

snakemake: Any

with running(snakemake, SampleSettings) as job:
    listing, filtered = job.input("listing"), job.optional_input("filter")
    job.note(draw_sample(job.settings, listing=listing, filtered=filtered, out=job.out, threads=job.threads))
