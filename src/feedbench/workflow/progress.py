"""Replaces Snakemake's lines about job numbers by one that says what is being done, and how long is left."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from snakemake.settings.enums import Quietness

from feedbench.units import format_seconds
from feedbench.workflow.edges import stage_of
from feedbench.workflow.planner import cost_of
from feedbench.workflow.resources import MACHINE_SHARES
from feedbench.workflow.tasks import task_named

# The planned cost of a figure or a copy. Only its ratio to the time that such jobs really take matters.
_SMALL_COST = 20.0


@dataclass(frozen=True)
class Work:
    rule: str
    cost: float
    """The planned seconds, which are meant for a scheduler and so are on the high side."""
    share: float
    """Of the machine, while it runs."""


class Pace:
    """Learns from the finished jobs how planned costs turn into seconds, for each rule."""

    def __init__(self) -> None:
        self._seconds, self._costs = defaultdict[str, float](float), defaultdict[str, float](float)

    def record(self, work: Work, seconds: float) -> None:
        self._seconds[work.rule] += seconds
        self._costs[work.rule] += work.cost

    def seconds_for(self, waiting: Iterable[Work]) -> float | None:
        if not self._costs:
            return None
        ratios = {rule: self._seconds[rule] / cost for rule, cost in self._costs.items()}
        usual = sum(self._seconds.values()) / sum(self._costs.values())
        return sum(work.cost * work.share * ratios.get(work.rule, usual) for work in waiting)


class Progress(logging.Filter):
    """Watches Snakemake's log. `on_first_job` is called just before a real run starts its first job."""

    def __init__(self, workflow: Any, cores: int, on_first_job: Callable[[], None]) -> None:
        super().__init__()
        self._workflow, self._cores, self._on_first_job = workflow, cores, cache(on_first_job)
        self._work = cache(self._work_of)
        # A workflow that uses ours as a module keeps its own way of showing progress.
        self._ours: bool = workflow.modifier.is_main_snakefile()
        self._pace, self._count = Pace(), 0
        self._running: dict[int, tuple[Work, float]] = {}
        self._explained: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        event = str(getattr(record, "event", ""))
        if event == "job_started":
            self._on_first_job()
            dag, numbers = self._workflow.dag, record.__dict__["jobs"]
            for job in [job for job in dag.needrun_jobs() if dag.jobid(job) in numbers and not job.rule.norun]:
                self._running[dag.jobid(job)] = self._work(job), time.monotonic()
                if self._ours:
                    self._announce(job)
        elif event == "job_finished" and record.__dict__["job_id"] in self._running:
            work, started = self._running.pop(record.__dict__["job_id"])
            self._pace.record(work, time.monotonic() - started)
        if not self._ours:
            return True
        return event not in ("job_started", "job_finished", "progress") and record.msg != "Select jobs to execute..."

    def _work_of(self, job: Any) -> Work:
        if not stage_of(job.rule):
            return Work(job.rule.name, _SMALL_COST, 1 / self._cores)
        cost = cost_of(task_named(job.wildcards.key))
        alone = job.resources.get("machine_share") == MACHINE_SHARES
        return Work(job.rule.name, cost.seconds, 1 if alone else min(1, cost.threads / self._cores))

    def _announce(self, job: Any) -> None:
        if job.rule.name.endswith("publish_file"):
            return
        self._count += 1
        waiting = [each for each in self._workflow.dag.needrun_jobs() if not each.rule.norun]
        later = sum(
            self._workflow.dag.jobid(each) not in self._running and not each.rule.name.endswith("publish_file")
            for each in waiting
        )
        name = job.wildcards.key.rpartition("-")[0] if stage_of(job.rule) else ""
        line = f"[{self._count}/{self._count + later}] {job.rule.name} {name}".rstrip()
        # How long a cluster's queue takes cannot be told from here.
        seconds = self._pace.seconds_for(map(self._work, waiting)) if self._workflow.local_exec else None
        if seconds and seconds >= 10:
            # What a checkpoint will add is not known yet.
            bound = "at least" if any(each.rule.is_checkpoint for each in waiting) else "about"
            line += f" ({bound} {format_seconds(10 * math.ceil(seconds / 10))} left)"
        if stage_of(job.rule) and job.rule.name not in self._explained:
            self._explained.add(job.rule.name)
            line += f"\n    {' '.join((job.rule.docstring or '').split())}"
        logging.getLogger("snakemake.logging").info(line, extra={"quietness": Quietness.PROGRESS})
