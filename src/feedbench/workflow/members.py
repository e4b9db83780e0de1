"""One job that does the work of many tasks of its stage, so that they are timed side by side and start Python once.

Each member is still cached by itself, and the job does only those that are missing. Its own output holds a copy of each
member's measurements, which is what later stages read.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from feedbench.notes import Notes
from feedbench.workflow.jobs import StageJob, running
from feedbench.workflow.markers import Marker, clear, intact, producing, read_marker
from feedbench.workflow.planner import Planner, Site, cost_of, needs_of, settings_of
from feedbench.workflow.tasks import Cost, Stage, Task, task_at

S = TypeVar("S")


@dataclass(frozen=True)
class Members:
    tasks: list[Task]


def add_together(planner: Planner, stage: Stage, name: str, members: Sequence[Task], after: Task | None = None) -> Task:
    """The task whose job does the members' work. It needs all that they need, with `after` in place of its members."""
    through = dict.fromkeys(settings_of(after, Members).tasks, after) if after else {}
    needs: dict[str, list[Task]] = {}
    for member in members:
        for role, tasks in needs_of(member).items():
            needs[role] = list(dict.fromkeys([*needs.get(role, []), *(through.get(task, task) for task in tasks)]))
    costs = [cost_of(member) for member in members]
    # Rivals that wait for their turn may hold half of the memory.
    memory = 2 * max((each.memory_bytes for each in costs), default=1e9)
    cost = Cost(memory, sum(each.seconds for each in costs), gpus=max((each.gpus for each in costs), default=0))
    together = planner.add(stage, name, Members(list(members)), needs, cost)
    if not all([planner.settle(member) for member in members]):  # noqa: C419 (each one must be settled)
        clear(together)
    return together


class Member(StageJob[S]):
    """A member's settings and inputs."""

    @contextmanager
    def result(self) -> Iterator[tuple[Path, Notes]]:
        """The folder and the notes to fill. If the block succeeds, they are cached."""
        with producing(self.task, marker := Marker()) as out:
            yield out, marker


@dataclass(frozen=True)
class Together(Generic[S]):
    site: Site
    members: list[Member[S]]
    waiting: list[Member[S]]
    """Those that the job must measure."""


def _done(task: Task) -> bool:
    marker = read_marker(task)
    return marker is not None and not marker.failed and intact(task, marker)


@contextmanager
def running_together(snakemake: Any, kind: type[S], copies: bool = True) -> Iterator[Together[S]]:
    """The members, with their settings as a `kind`. The block must give each waiting one its `result`.

    Without `copies`, later stages read the members' own outputs.
    """
    own = task_at(Path(snakemake.output[0]).parent)
    # Only Snakemake removes a marker without leaving a trace, as it does for --forcerun.
    forced = own.out.exists() and read_marker(own, or_cleared=True) is None
    with running(snakemake, Members) as job:
        tasks = job.settings.tasks
        members = [Member(task, settings_of(task, kind), task.out, Marker(), job.threads) for task in tasks]
        yield Together(job.site, members, [member for member in members if forced or not _done(member.task)])
        for number, task in enumerate(tasks):
            if copies:
                shutil.copytree(task.out, job.out / f"{number:05d}")
            job.note(read_marker(task) or Notes())
            # Settling would clear a member that failed, whose row this run still uses.
            job.planner.accept(task)
        job.spawn("members", tasks)


def member_outputs(folders: Sequence[Path]) -> list[Path]:
    """From the outputs of such jobs."""
    return [member for folder in folders for member in sorted(folder.iterdir())]
