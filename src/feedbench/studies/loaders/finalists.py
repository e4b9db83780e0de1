"""The checkpoint that chooses the finalists, and adds the tasks that tune and confirm them."""

from typing import Any

import pandas as pd

from feedbench.files import read_json
from feedbench.studies.loaders.ranking import simplest, within_limits
from feedbench.studies.loaders.results import ranking_of, read_measured
from feedbench.studies.loaders.trial import CANDIDATE, MARGIN, SOURCE, Sweep
from feedbench.workflow.generated import Job
from feedbench.workflow.planner import needs_of
from feedbench.workflow.planning.loaders import CONFIRM, TUNE, sweep_cost
from feedbench.workflow.tasks import Cost


def choose(ranking: pd.DataFrame, count: int, limits: dict[str, Any]) -> pd.DataFrame:
    """The baseline, the `count` fastest, the best within the limits, and the best of each encoding and engine."""
    others = ranking[ranking["store"] != SOURCE]

    def best(group: pd.DataFrame) -> list[Any]:
        close = group[group["samples_per_s"] >= (1 - MARGIN) * group["samples_per_s"].max()]
        return [simplest(close).name] if len(group) else []

    chosen = list(ranking.index[ranking["store"] == SOURCE])
    for _ in range(count):
        chosen += best(others.drop(index=chosen, errors="ignore"))
    groups = [group for column in ("encoding", "engine") for _, group in others.groupby(column)]
    for group in [*groups, within_limits(others, **limits)]:
        chosen += best(group)
    return ranking.loc[sorted(set(chosen))].sort_values(CANDIDATE)


def choose_finalists(job: Job) -> None:
    settings, planner = job.settings, job.planner()
    rows = read_measured(job.inputs("screened"))[0]
    finalists = choose(ranking_of(job, rows), settings["count"], settings["limits"])
    screened = {}
    for task in job.needs.get("screened", []):
        description = read_json(task.description)
        screened[tuple(description["settings"]["candidate"][name] for name in CANDIDATE)] = task, description

    tuned = []
    for names, cache in zip(finalists[CANDIDATE].itertuples(index=False), finalists["page_cache"], strict=True):
        task, description = screened[tuple(names)]
        if task.stage != TUNE.name:
            sweep = {**settings["sweeps"][names[2]], "page_cache": [cache]}
            own = {**description["settings"], "stage": "tune", "sweep": sweep}
            cost = sweep_cost(Sweep(**sweep), description["cost"]["memory_bytes"])
            task = planner.add(
                TUNE, "-".join(names), own, needs_of(task), cost, own["libraries"], description["unkeyed"]
            )
        tuned.append(task)
    job.spawn("tuned", tuned)
    if not tuned:
        return
    confirm = {**settings["confirm"], "page_cache": finalists["page_cache"].tolist()}
    costs = [Cost(**read_json(task.description)["cost"]) for task in tuned]
    cost = Cost(max(each.memory_bytes for each in costs), confirm["rounds"] * sum(each.seconds for each in costs) / 3)
    packs = [pack for task in tuned for pack in needs_of(task).get("pack", [])]
    needs = {"tuned": tuned, "packs": list(dict.fromkeys(packs))}
    job.spawn(
        "confirmed", [planner.add(CONFIRM, "finalists", confirm, needs, cost, (), {"timeout_s": settings["timeout_s"]})]
    )
