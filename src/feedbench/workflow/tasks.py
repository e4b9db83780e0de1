"""The vocabulary of the workflow: a stage is a kind of work, and a task is one cached piece of it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from feedbench.errors import UserError
from feedbench.files import read_json

RESULTS = Path("results")
CACHE = RESULTS / "cache"


@dataclass(frozen=True)
class Stage:
    """What the planner knows of one rule: its folder of the cache, and what enters its tasks' digests."""

    name: str
    version: int = 1
    """Raise it when the stage's results change, since edited code reruns nothing by itself."""
    libraries: tuple[str, ...] = ()
    """The distributions whose versions enter the digest."""
    timed: bool = False
    """Its results are cached per machine."""
    bulk: bool = False
    """Its files go under `cache_dir`."""


@dataclass(frozen=True)
class Cost:
    """What a task asks of a scheduler. It should follow the size of the input, and is not part of the digest."""

    memory_bytes: float = 1e9
    seconds: float = 60
    threads: int = 1
    gpus: int = 0


@dataclass(frozen=True)
class Task:
    stage: str
    key: str
    root: str = str(CACHE)

    @property
    def folder(self) -> Path:
        return CACHE / self.stage / self.key

    @property
    def description(self) -> Path:
        return self.folder / "settings.json"

    @property
    def marker(self) -> Path:
        """The only file of a task that Snakemake tracks, so users' paths never meet its wildcards."""
        return self.folder / "done.json"

    @property
    def out(self) -> Path:
        return Path(self.root) / self.stage / self.key / "out"


def task_at(folder: Path) -> Task:
    return Task(folder.parent.name, folder.name, read_json(folder / "settings.json")["root"])


@cache
def task_named(key: str) -> Task:
    """A key's digest covers its stage, so no two stages share a key."""
    for description in CACHE.glob(f"*/{key}/settings.json"):
        return task_at(description.parent)
    raise UserError(f"{CACHE}: no task {key} was planned; name a target, or a file under results/<name>/.")
