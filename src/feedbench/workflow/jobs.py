"""What a rule's script calls: it unpacks one task, and stores the stage's result or its error."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

from feedbench.errors import UserError, one_line
from feedbench.files import read_json, writing_into
from feedbench.notes import Notes
from feedbench.terminal import output_to
from feedbench.workflow.markers import Marker, producing, read_marker
from feedbench.workflow.owner import end_with_the_run
from feedbench.workflow.planner import Planner, Site, needs_of, reads_of, settings_of
from feedbench.workflow.tasks import CACHE, RESULTS, Task, task_at

S = TypeVar("S")
ERRORS = CACHE / "errors"


class StageJob(Generic[S]):
    def __init__(self, task: Task, settings: S, out: Path, marker: Marker, threads: int) -> None:
        self.task = task
        self.settings = settings
        self.out = out
        self.threads = threads
        self.site = Site(**read_json(task.description)["site"])
        self.needs = needs_of(task) | reads_of(task)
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

    def note(self, notes: Notes) -> None:
        self._marker.add(notes)

    @cached_property
    def planner(self) -> Planner:
        """For a checkpoint, which plans further tasks."""
        planner = Planner(self.site)
        # Settling would clear an input that holds a failed measurement, which this run still uses.
        for task in (each for group in self.needs.values() for each in group):
            planner.accept(task)
        return planner

    def spawn(self, group: str, tasks: Iterable[Task]) -> None:
        """From a checkpoint: whatever needs this task also waits for these."""
        tasks = list(tasks)
        for task in tasks:
            self.planner.settle(task)
        self._marker.spawned[group] = [asdict(task) for task in tasks]


@contextmanager
def reporting(name: str, log: Path) -> Iterator[None]:
    """Sends all output to the log. An error ends the process, and its cause is left for the submitting process."""
    atexit.register(gc.freeze)  # Collecting the modules of pandas and Matplotlib at the exit takes a tenth of a job.
    try:
        with output_to(log), writing_into(RESULTS):
            yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if isinstance(error, UserError):
            cause = str(error)
        else:
            cause = f"{name} failed with {one_line(error)} (traceback in {log})"
        print(f"feedbench: error: {cause}", file=sys.stderr)
        with suppress(OSError):
            ERRORS.mkdir(exist_ok=True)
            (ERRORS / f"{os.getpid()}.txt").write_text(cause, encoding="utf-8", errors="replace")
            with log.open("a", encoding="utf-8", errors="replace") as file:
                traceback.print_exc(file=file)
        sys.exit(1)


@contextmanager
def _running(snakemake: Any, kind: type | None) -> Iterator[StageJob[Any]]:
    end_with_the_run()
    task, marker = task_at(Path(snakemake.output[0]).parent), Marker()
    with reporting(f"{task.stage} {task.key}", Path(snakemake.log[0])), producing(task, marker) as out:
        yield StageJob(task, settings_of(task, kind) if kind else None, out, marker, snakemake.threads)


@overload
def running(snakemake: Any) -> AbstractContextManager[StageJob[None]]: ...
@overload
def running(snakemake: Any, kind: type[S]) -> AbstractContextManager[StageJob[S]]: ...
def running(snakemake: Any, kind: type | None = None) -> AbstractContextManager[StageJob[Any]]:
    """The job, with its settings as a `kind`. If the block succeeds, `job.out` becomes the task's cached output."""
    return _running(snakemake, kind)
