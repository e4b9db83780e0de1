from typing import Any

from feedbench.studies.loaders.finalists import choose_finalists
from feedbench.studies.loaders.settings import ChoiceSettings
from feedbench.workflow.jobs import running
from feedbench.workflow.members import member_outputs
from feedbench.workflow.planning.finalists import plan_confirming, plan_tuning

snakemake: Any

with running(snakemake, ChoiceSettings) as job:
    screened = member_outputs(job.inputs("screened"))
    stores, sample, recipe = job.input("stores"), job.input("sample"), job.optional_input("recipe")
    if finalists := choose_finalists(job.settings, screened, stores, sample, recipe):
        tuned = plan_tuning(job.planner, job.settings, finalists, job.needs["screened"][0])
        job.spawn("tuned", [tuned])
        job.spawn("confirmed", [plan_confirming(job.planner, job.settings, finalists, tuned)])
