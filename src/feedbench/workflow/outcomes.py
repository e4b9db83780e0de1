"""Gathers what the tasks said, for the summary in the terminal and for the report."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from feedbench.files import read_json
from feedbench.preparing.export.link import opening_line
from feedbench.presenting.report.contents import Contents, Section
from feedbench.presenting.summary import Outcome
from feedbench.workflow.markers import Marker, read_marker
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import closure
from feedbench.workflow.planning.advice import CHECK, FORECAST, RECOMMEND
from feedbench.workflow.planning.loaders import TABULATE
from feedbench.workflow.tasks import Task
from feedbench.workflow.view import EXPORT, export_is_current

# Data first and the answer last, where the eye lands.
_ORDER = ("audit", "annotations", "layouts", "training", "network", "convert", "loaders", "advice")
# What these stages warn of bears on the answer itself.
_DECIDING = (RECOMMEND.name, CHECK.name, FORECAST.name, TABULATE.name)


def _markers(tasks: Iterable[Task]) -> list[Marker]:
    return [marker for task in dict.fromkeys(tasks) if (marker := read_marker(task))]


def findings_of(tasks: Iterable[Task]) -> list[str]:
    """What these tasks themselves said."""
    return [finding for marker in _markers(tasks) for finding in marker.findings]


def warnings_of(tasks: Iterable[Task]) -> list[str]:
    """The warnings of these tasks and of all that led to them."""
    return list(dict.fromkeys(warning for marker in _markers(closure(tasks)) for warning in marker.warnings))


def doubts_of(tasks: Iterable[Task]) -> list[str]:
    """The warnings that undermine the recommendation, the weightiest first."""
    known = closure(tasks)
    markers = _markers(task for stage in _DECIDING for task in known if task.stage == stage)
    return list(dict.fromkeys(warning for marker in markers for warning in marker.warnings))


def errors_of(tasks: Iterable[Task]) -> list[str]:
    """Planning clears a task that failed, so these are all from this run."""
    return [error for marker in _markers(closure(tasks)) for error in marker.errors]


def _only_figures(plan: Plan, asked: Iterable[str]) -> list[str]:
    """The names of the figures, if nothing else was asked for."""
    matches = [re.fullmatch(r"fig_(\w+)|.*/figures/(\w+)\.(?:png|pdf)", target) for target in asked]
    names = [match[1] or match[2] if match else "" for match in matches]
    return sorted(set(names)) if set(names) <= plan.figures.keys() else []


def outcome_of(plan: Plan, removed: Iterable[str], asked: Collection[str] = ()) -> Outcome:
    removed = [path for path in removed if not (plan.view / path).exists()]
    if names := _only_figures(plan, asked):
        warnings = warnings_of(plan.published[table].task for name in names for table in plan.figures[name].tables)
        figures = [plan.view / f"figures/{name}.png" for name in names]
        return Outcome(plan.view, plan.config.demo, warnings, {}, {}, removed, old_export=False, figures=figures)
    shown = {path: each for path, each in plan.published.items() if (plan.view / path).exists()}
    exported = [plan.export] if plan.export and export_is_current(plan) else []
    tasks = [*(each.task for each in shown.values()), *exported]
    made = {*plan.default_targets, *(each.target for each in shown.values())}
    answer = shown.get("recommendation.json")
    return Outcome(
        view=plan.view,
        demo=plan.config.demo,
        warnings=list(dict.fromkeys(doubts_of(tasks) + warnings_of(exported) + plan.notices + warnings_of(tasks))),
        findings={
            target: findings_of(each.task for each in shown.values() if each.target == target)
            for target in _ORDER
            if target != "advice"
        },
        skipped={target: plan.skipped.get(target, "not among the studies") for target in _ORDER if target not in made},
        removed=removed,
        old_export=not exported and (plan.view / EXPORT).exists(),
        # The view may still hold the answer to earlier settings, and only the task's own is sure to be current.
        answer=read_json(Path(answer.source)) if answer and read_marker(answer.task) else None,
        export=[*findings_of(exported), *(opening_line(task.out) for task in exported if read_marker(task))],
        asked=list(asked),
    )


def _tasks(origins: dict[str, Any]) -> list[Task]:
    return [Task(**origin["task"]) for origin in origins.values() if "task" in origin]


def report_contents(stamp: Path) -> Contents:
    facts = read_json(stamp)
    sections = {
        target: Section(
            findings_of(_tasks(origins)),
            {path: origin["figure"]["caption"] for path, origin in origins.items() if "figure" in origin},
            {path: facts["captions"][path] for path in origins if path in facts["captions"] and path.endswith(".csv")},
        )
        for target, origins in facts["targets"].items()
    }
    tasks = [task for origins in facts["targets"].values() for task in _tasks(origins)]
    versions = {"feedbench": facts["version"]}
    for task in closure(tasks):
        versions |= read_json(task.description)["libraries"]
    warnings = errors_of(tasks) + facts["notices"] + warnings_of(tasks)
    return Contents(sections, warnings, doubts_of(tasks), facts["demo"], facts["site"], versions, facts["config"])
