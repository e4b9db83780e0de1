"""Turns settings into tasks, and clears what can no longer be trusted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

from pydantic import TypeAdapter

from feedbench.digests import digest, library_version, readable
from feedbench.files import read_json, write_json
from feedbench.settings import keyed_and_unkeyed
from feedbench.workflow.markers import CACHE_VERSION, clear, intact, read_marker
from feedbench.workflow.tasks import CACHE, Cost, Stage, Task

S = TypeVar("S")
Needs = Mapping[str, Task | Sequence[Task] | None]


@dataclass(frozen=True)
class Site:
    """Where the jobs run, which on a cluster is not where they are planned."""

    machine: str
    cores: int
    gpus: int
    memory_bytes: int
    cache_dir: str = str(CACHE)
    environment: str | None = None
    """The digest of the environment file, when Snakemake runs the jobs in that and not in ours."""
    gpu_model: str = ""
    """Unknown on a cluster, where `machine` stands for it."""
    identity: str = ""
    """Of the working folder, if `cache_dir` lies outside it. Runs that share a `cache_dir` then share no file there."""


def _tasks_by_role(described: dict[str, list[dict[str, str]]]) -> dict[str, list[Task]]:
    return {role: [Task(**each) for each in tasks] for role, tasks in described.items()}


def _described(needs: Needs | None) -> dict[str, list[dict[str, str]]]:
    tasks = {role: [need] if isinstance(need, Task) else need for role, need in (needs or {}).items() if need}
    return {role: [asdict(task) for task in group] for role, group in tasks.items()}


def needs_of(task: Task) -> dict[str, list[Task]]:
    return _tasks_by_role(read_json(task.description)["needs"])


def reads_of(task: Task) -> dict[str, list[Task]]:
    return _tasks_by_role(read_json(task.description).get("reads", {}))


def settings_of(task: Task, kind: type[S]) -> S:
    description = read_json(task.description)
    return TypeAdapter(kind).validate_python(description["settings"] | description["unkeyed"])


def cost_of(task: Task) -> Cost:
    return Cost(**read_json(task.description)["cost"])


def closure(tasks: Iterable[Task], or_cleared: bool = False) -> list[Task]:
    """The tasks with all that they need and have spawned, inputs first."""
    seen: dict[Task, None] = {}

    def visit(task: Task) -> None:
        if task in seen or not task.description.exists():
            return
        for group in needs_of(task).values():
            for need in group:
                visit(need)
        seen[task] = None
        marker = read_marker(task, or_cleared)
        for spawned in marker.spawned_tasks() if marker else []:
            visit(spawned)

    for task in tasks:
        visit(task)
    return list(seen)


class Planner:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.tasks: list[Task] = []
        self._settled: dict[Task, bool] = {}

    def add(
        self,
        stage: Stage,
        name: str,
        settings: object = None,
        needs: Needs | None = None,
        cost: Cost | None = None,
        libraries: Iterable[str] = (),
        reads: Needs | None = None,
    ) -> Task:
        """A task whose key covers `settings`, its inputs, the stage's version and libraries, and `libraries`.

        `settings` is the stage's frozen dataclass. `reads` are inputs that the key leaves out, because the settings
        already pin the part of them that is read.
        """
        own, unkeyed = keyed_and_unkeyed(settings) if settings else ({}, {})
        names = sorted({*stage.libraries, *libraries})
        keyed = {
            "stage": stage.name,
            "version": stage.version,
            "settings": own,
            "libraries": {library: self.site.environment or library_version(library) for library in names},
            "machine": self.site.machine if stage.timed else None,
            "gpu_model": self.site.gpu_model if cost and cost.gpus else None,
            "root": self.site.cache_dir if stage.bulk else str(CACHE),
            "identity": self.site.identity if stage.bulk else "",
            "needs": _described(needs),
        }
        task = Task(stage.name, f"{readable(name)}-{digest(keyed)}", str(keyed["root"]))
        rest = {"unkeyed": unkeyed, "reads": _described(reads), "cost": asdict(cost or Cost())}
        write_json(task.description, {"format_version": CACHE_VERSION, **keyed, **rest, "site": asdict(self.site)})
        self.tasks.append(task)
        return task

    def accept(self, task: Task) -> None:
        """Counts the task as done for this run."""
        self._settled[task] = True

    def reject(self, task: Task) -> None:
        """Has the task run again. Call it before anything that needs the task is settled."""
        clear(task)
        self._settled[task] = False

    def settle(self, task: Task) -> bool:
        """Whether the task and all that it spawned are done. One that failed, is damaged or lost an input is cleared.

        Snakemake would not notice a missing marker under a finished result, so the clearing is carried downstream.
        """
        if task not in self._settled:
            self._settled[task] = self._settle(task)
        return self._settled[task]

    def _settle(self, task: Task) -> bool:
        needs = [need for group in needs_of(task).values() for need in group]
        marker = read_marker(task)
        if marker and marker.failed:
            # Damage that keeps a file's size and time shows up as a failed measurement.
            for need in needs:
                if (made := read_marker(need)) and not intact(need, made, thorough=True):
                    clear(need)
                    self._settled[need] = False
        ready = [self.settle(need) for need in needs]
        spawned = marker.spawned_tasks() if marker else []
        described = all(each.description.exists() for each in spawned)
        if marker and not marker.failed and all(ready) and described and intact(task, marker):
            return all([self.settle(each) for each in spawned])  # noqa: C419 (each one must be settled)
        clear(task)
        return False
