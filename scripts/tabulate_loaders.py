from typing import Any

from feedbench.studies.loaders.results import tabulate_loaders
from feedbench.studies.loaders.settings import TableSettings
from feedbench.workflow.jobs import running
from feedbench.workflow.members import member_outputs

snakemake: Any

with running(snakemake, TableSettings) as job:
    tuned, confirmed = (job.spawned_inputs("finalists", group) for group in ("tuned", "confirmed"))
    measured = [*member_outputs([*job.inputs("screened"), *tuned]), *confirmed]
    stores, sample, recipe = job.input("stores"), job.input("sample"), job.optional_input("recipe")
    job.note(tabulate_loaders(job.settings, measured, stores, sample, recipe, out=job.out))
