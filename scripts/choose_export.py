from typing import Any

from feedbench.preparing.export.choice import choose_export
from feedbench.preparing.export.settings import ExportSettings
from feedbench.studies.advice.export_form import choose_form
from feedbench.workflow.jobs import running
from feedbench.workflow.planning.export import plan_shards, tell_estimate

snakemake: Any

with running(snakemake, ExportSettings) as job:
    form, notes = choose_form(job.settings, job.optional_input("loaders"), job.optional_input("recommendation"))
    job.note(notes)
    listing, manifest, filtered = job.input("listing"), job.input("manifest"), job.optional_input("filter")
    choice, notes = choose_export(job.settings, form, listing, manifest, filtered, out=job.out, cores=job.site.cores)
    job.note(notes)
    tell_estimate(choice, job.settings.url, job.site.cores)
    job.spawn("shards", plan_shards(job.planner, job.settings, choice, job.task))
