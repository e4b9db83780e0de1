"""Replaces Snakemake's lines about job numbers by one that says what is being done, and how long that will go on."""

import logging
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from snakemake.settings.enums import Quietness

from feedbench.units import format_seconds
from feedbench.workflow.edges import stage_of
from feedbench.workflow.planner import cost_of
from feedbench.workflow.tasks import task_named

_HIDDEN_EVENTS = ("job_started", "job_finished", "progress", "resources_info")
_HIDDEN_LINES = ("Select jobs", "Using shell", "Conda environments: ignored", "Updating checkpoint", "Assuming")


class Pace:
    """Learns from a rule's finished jobs how its planned costs turn into seconds.

    Planned costs are meant for a scheduler, and are too high by a factor that differs from rule to rule. So one rule
    tells nothing about another, and no time is given for the run as a whole.
    """

    def __init__(self) -> None:
        self._seconds = self._cost = 0.0

    def record(self, cost: float, seconds: float) -> None:
        self._seconds += seconds
        self._cost += cost

    def seconds_left(self, waiting: Sequence[float], running: Sequence[tuple[float, float]]) -> float | None:
        """From the costs of the jobs that wait, and the cost and the seconds so far of each that runs."""
        if not self._cost:
            return None
        ratio = self._seconds / self._cost
        rests = [max(0.0, cost * ratio - spent) for cost, spent in running]
        return max(*rests, (sum(waiting) * ratio + sum(rests)) / len(running))


@cache
def _cost(key: str) -> float:
    return cost_of(task_named(key)).seconds


def _is_shown(job: Any) -> bool:
    return not (job.rule.norun or job.rule.name.endswith("publish_file"))


class Progress(logging.Filter):
    """Watches Snakemake's log, which is all that tells of jobs on a cluster too."""

    def __init__(self, workflow: Any) -> None:
        super().__init__()
        self._workflow, self._paces, self._started = workflow, defaultdict[str, Pace](Pace), Counter[str]()
        self._running: dict[int, tuple[Any, float]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        event = str(getattr(record, "event", ""))
        if event == "job_started":
            dag, numbers = self._workflow.dag, record.__dict__["jobs"]
            left = [job for job in dag.needrun_jobs() if _is_shown(job) and dag.jobid(job) not in self._running]
            starting = [job for job in left if dag.jobid(job) in numbers]
            self._running |= {dag.jobid(job): (job, time.monotonic()) for job in starting}
            waiting = [job for job in left if dag.jobid(job) not in numbers]
            for place, job in enumerate(starting, 1):
                self._announce(job, starting[place:], waiting)
        elif event == "job_finished" and record.__dict__["job_id"] in self._running:
            job, started = self._running.pop(record.__dict__["job_id"])
            if stage_of(job.rule):
                self._paces[job.rule.name].record(_cost(job.wildcards.key), time.monotonic() - started)
        # The table of jobs is what a dry run is for.
        is_table = event == "run_info" and not self._workflow.dryrun
        return not (is_table or event in _HIDDEN_EVENTS or str(record.msg).startswith(_HIDDEN_LINES))

    def _announce(self, job: Any, with_it: list[Any], waiting: list[Any]) -> None:
        rule = job.rule.name
        self._started[rule] += 1
        count, own_count = self._started.total(), self._started[rule]
        line = f"[{count}/{count + len(with_it) + len(waiting)}] {rule}"
        if stage_of(job.rule):
            name = job.wildcards.key.rpartition("-")[0]
            if re.fullmatch(r"[0-9a-f]{8}", name):  # The audit's shards are ranges of a hash.
                name = f"{own_count} of {own_count + sum(each.rule is job.rule for each in with_it + waiting)}"
            line += f" {name}{self._time_left(job.rule, waiting)}"
            line += f"\n    {' '.join((job.rule.docstring or '').split())}" * (own_count == 1)
        logging.getLogger("snakemake.logging").info(line, extra={"quietness": Quietness.PROGRESS})

    def _time_left(self, rule: Any, waiting: list[Any]) -> str:
        if not self._workflow.local_exec:
            return ""  # How long a cluster's queue takes cannot be told from here.
        now, own = time.monotonic(), [each for each in self._running.values() if each[0].rule is rule]
        seconds = self._paces[rule.name].seconds_left(
            [_cost(job.wildcards.key) for job in waiting if job.rule is rule],
            [(_cost(job.wildcards.key), now - started) for job, started in own],
        )
        if not seconds or seconds < 10:
            return ""
        return f" (about {format_seconds(10 * math.ceil(seconds / 10))} left of {rule.name})"
