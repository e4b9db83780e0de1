from typing import Any

from feedbench.studies.loaders.finalists import choose_finalists
from feedbench.studies.loaders.settings import ChoiceSettings
from feedbench.workflow.jobs import running
from feedbench.workflow.planning.loaders import plan_confirming, plan_tuning

snakemake: Any

with running(snakemake, ChoiceSettings) as job:
    finalists = choose_finalists(job.settings, job.inputs("screened"), job.input("stores"), job.input("sample"))
    tuned = plan_tuning(job.planner, job.settings, finalists, job.needs.get("screened", []))
    job.spawn("tuned", tuned)
    if tuned:
        job.spawn("confirmed", [plan_confirming(job.planner, job.settings, finalists, tuned)])
