"""What the cache holds, and which of it the current results use."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from feedbench.files import files_under, read_json
from feedbench.loading.remote.location import LOCATION
from feedbench.loading.stores.dataset import DESCRIPTION
from feedbench.workflow.planner import closure
from feedbench.workflow.tasks import CACHE, RESULTS, Task
from feedbench.workflow.view import VIEWS


@dataclass(frozen=True)
class Cached:
    task: Task
    bytes: int
    used: bool


@dataclass(frozen=True)
class Unfinished:
    folder: Path
    bytes: int
    url: str | None
    """Where its finished shards were uploaded."""


def _folders(task: Task) -> set[Path]:
    return {task.folder.absolute(), task.out.parent.absolute()}


def _used() -> set[str]:
    """The keys behind each folder under results/, as its last run configured it."""
    views = [stamps for stamps in VIEWS.glob("*") if (RESULTS / stamps.name).is_dir()]
    origins = (read_json(stamp) for stamps in views for stamp in files_under(stamps))
    tasks = closure((Task(**origin["task"]) for origin in origins if "task" in origin), or_cleared=True)
    # The demo's pictures are no task's input, but their path is in the settings.
    paths = (re.findall(r"results/cache/\w+/([\w.-]+)/out", task.description.read_text()) for task in tasks)
    return {task.key for task in tasks}.union(*paths)


def _described(description: Path) -> Task:
    return Task(description.parts[-3], description.parts[-2], read_json(description)["root"])


def survey() -> list[Cached]:
    used, found = _used(), []
    for description in sorted(CACHE.glob("*/*/settings.json")):
        task = _described(description)
        size = sum(file.lstat().st_size for folder in _folders(task) for file in files_under(folder))
        found.append(Cached(task, size, task.key in used))
    return found


def unfinished_exports() -> list[Unfinished]:
    """They are the user's, and can be resumed, so they are only shown."""
    choices = (_described(file).out / "export.json" for file in CACHE.glob("choose_export/*/settings.json"))
    recipes = (read_json(file) for file in choices if file.exists())
    urls: dict[Path, str | None] = dict.fromkeys((RESULTS / "exports").glob("*"))
    urls |= {Path(recipe["folder"]): (recipe.get("upload") or {}).get("url") for recipe in recipes}
    return [
        Unfinished(folder, sum(file.lstat().st_size for file in files_under(folder)), url)
        for folder, url in sorted(urls.items())
        if folder.is_dir() and not (folder / (LOCATION if url else DESCRIPTION)).exists()
    ]


def remove(task: Task) -> None:
    """The marker goes first, so that an interruption leaves nothing that looks done."""
    task.marker.unlink(missing_ok=True)
    for folder in (task.out.parent, task.folder):
        shutil.rmtree(folder, ignore_errors=True)
