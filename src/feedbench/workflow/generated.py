"""Runs one task: its inputs, its output folder, its notes and its errors."""

import errno
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from tqdm import tqdm

from feedbench.errors import UserError, one_line
from feedbench.files import read_json
from feedbench.workflow.markers import Marker, producing, read_marker
from feedbench.workflow.owner import end_with_the_run
from feedbench.workflow.planner import Planner, Site, needs_of
from feedbench.workflow.tasks import CACHE, Task

T = TypeVar("T")
ERRORS = CACHE / "errors"


class Job:
    def __init__(self, task: Task, out: Path, marker: Marker, threads: int = 1) -> None:
        description = read_json(task.description)
        self.task = task
        self.out = out
        self.threads = threads
        self.settings: dict[str, Any] = {**description["settings"], **description["unkeyed"]}
        self.site = Site(**description["site"])
        self.log = task.folder / "log.txt"
        self.needs = needs_of(task)
        self._marker = marker

    def input(self, role: str) -> Path:
        """The output folder of the one task that was planned under this role."""
        (task,) = self.needs[role]
        return task.out

    def optional_input(self, role: str) -> Path | None:
        return self.input(role) if role in self.needs else None

    def inputs(self, role: str) -> list[Path]:
        return [task.out for task in self.needs.get(role, [])]

    def spawned_inputs(self, role: str, group: str) -> list[Path]:
        """The output folders of the tasks that the checkpoint under `role` spawned in `group`."""
        marker = read_marker(self.needs[role][0]) or Marker()
        return [Task(**task).out for task in marker.spawned.get(group, [])]

    def warn(self, message: str) -> None:
        """Shown at the end of the run and in the report."""
        self._marker.warnings.append(message)

    def say(self, finding: str) -> None:
        """A result in plain words, shown at the end of the run and in the report."""
        self._marker.findings.append(finding)

    def retry_next_run(self) -> None:
        """The output records a failed measurement. It is used in this run, and measured again in the next."""
        self._marker.failed = True

    def watch(self, path: Path) -> None:
        """The task runs again if this path, which is outside the cache, disappears."""
        self._marker.watched.append(str(path))

    def planner(self) -> Planner:
        return Planner(self.site)

    def spawn(self, group: str, tasks: Iterable[Task]) -> None:
        """From a checkpoint: whatever needs this task also waits for these."""
        planner, tasks = self.planner(), list(tasks)
        # Settling would clear an input that holds a failed measurement, which this run still uses.
        for task in (each for group in self.needs.values() for each in group):
            planner.accept(task)
        for task in tasks:
            planner.settle(task)
        self._marker.spawned[group] = [asdict(task) for task in tasks]

    def progress(self, items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
        """Silent for the first seconds, and sparse when the output is a log."""
        pause = 1 if sys.stderr.isatty() else 20
        return tqdm(items, desc=label, total=total, delay=max(pause, 3), mininterval=pause, leave=False)


@contextmanager
def reporting_errors(name: str, log: Path) -> Iterator[None]:
    """Ends the process on an error, and leaves its cause where the submitting process will show it."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if isinstance(error, UserError):
            cause = str(error)
        elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
            cause = f"{name}: the disk is full; free some space or set cache_dir to a larger disk, then run again."
        else:
            cause = f"{name} failed with {one_line(error)} (traceback in {log})"
        print(f"feedbench: error: {cause}", file=sys.stderr)
        with suppress(OSError):
            ERRORS.mkdir(exist_ok=True)
            (ERRORS / f"{os.getpid()}.txt").write_text(cause, encoding="utf-8", errors="replace")
            with log.open("a", encoding="utf-8", errors="replace") as file:
                traceback.print_exc(file=file)
        sys.exit(1)


def execute(task: Task, threads: int = 1, work: Callable[[Job], None] | None = None) -> None:
    """Runs the stage's function, or `work`, and stores the result."""
    marker = Marker()
    with producing(task, marker) as out:
        (work or resolve_name(read_json(task.description)["call"]))(Job(task, out, marker, threads))


def run_task(stage: str, key: str, threads: int) -> None:
    end_with_the_run()
    task = Task(stage, key, read_json(Task(stage, key).description)["root"])
    with reporting_errors(f"{stage} {key}", task.folder / "log.txt"):
        execute(task, threads)
