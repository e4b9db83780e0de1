"""The inputs that the rules declare, and the check that the plan keeps to them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from feedbench.workflow.markers import read_marker
from feedbench.workflow.planner import needs_of, reads_of
from feedbench.workflow.tasks import Task


class DriftError(Exception):
    """A rule and the plan disagree. That is a mistake in feedbench, not in the user's input."""


@dataclass(frozen=True)
class Edge:
    """An input function: the markers of the tasks that were planned under a role, and of those that they spawned."""

    role: str
    producers: tuple[str, ...]
    resolve: Callable[[str, str], list[str]]

    def __call__(self, wildcards: Any) -> list[str]:
        return self.resolve(wildcards.key, self.role)


@dataclass(frozen=True)
class Shown:
    """An input function: a file of the view, or nothing if this configuration does not publish it."""

    path: str
    resolve: Callable[[str], str | list[str]]

    def __call__(self, _: Any) -> str | list[str]:
        return self.resolve(self.path)


def _named_by_output(rule: Any, pattern: str) -> str | None:
    """A workflow that uses ours as a module renames the rules, but not their outputs."""
    match = re.fullmatch(pattern, str(rule.output[0])) if rule.output else None
    return match[1] if match else None


def stage_of(rule: Any) -> str | None:
    return _named_by_output(rule, r"results/cache/(\w+)/\{key\}/done\.json")


def figure_of(rule: Any) -> str | None:
    return _named_by_output(rule, r"results/[^/]+/figures/(\w+)\.png")


class Edges:
    def __init__(self, rules: Iterable[Any]) -> None:
        staged = {stage: rule for rule in rules if (stage := stage_of(rule))}
        self.checkpoints = {stage for stage, rule in staged.items() if rule.is_checkpoint}
        self.roles = {
            stage: {each.role: each.producers for each in rule.input if isinstance(each, Edge)}
            for stage, rule in staged.items()
            if all(isinstance(each, Edge) for each in rule.input)
        }

    def check(self, task: Task) -> None:
        """Fails if the task has an input under a role, or from a stage, that its rule does not declare."""
        if (declared := self.roles.get(task.stage)) is None:
            return  # A workflow that uses ours as a module may take only some of the rules.
        for role, needs in (needs_of(task) | reads_of(task)).items():
            if role not in declared:
                raise DriftError(f'the plan gives {task.stage} the input "{role}", which its rule does not declare.')
            markers = [read_marker(need) for need in needs if need.stage in self.checkpoints]
            spawned = [each for marker in markers if marker for each in marker.spawned_tasks()]
            if others := {need.stage for need in needs + spawned} - set(declared[role]):
                raise DriftError(f'the plan takes "{role}" of {task.stage} from {min(others)}, and its rule does not.')
