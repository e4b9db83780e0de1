"""The record that a task is done, and the check that its files are still what it wrote."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from feedbench.buckets import BucketError, Url, locate
from feedbench.files import files_under, locked, read_json, sha256, write_json, writing_into
from feedbench.notes import Notes, stamp_of_files, stamp_of_objects
from feedbench.workflow.tasks import CACHE, Task, task_at

CACHE_VERSION = 1
_CLEARED = "cleared.json"


@dataclass
class Marker(Notes):
    format_version: int = CACHE_VERSION
    spawned: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    files: dict[str, tuple[int, int, str]] = field(default_factory=dict)
    """Size, modification time and SHA-256 of each output."""

    def spawned_tasks(self) -> list[Task]:
        return [Task(**task) for tasks in self.spawned.values() for task in tasks]


def clear(task: Task) -> None:
    """The task will run again. Until then its old marker still tells which tasks are behind the shown results."""
    with suppress(FileNotFoundError):
        task.marker.replace(task.folder / _CLEARED)


def clear_timings() -> int:
    """Clears every finished task that is cached per machine, and counts them."""
    done = [task_at(marker.parent) for marker in CACHE.glob("*/*/done.json")]
    timed = [task for task in done if read_json(task.description)["machine"]]
    for task in timed:
        clear(task)
    return len(timed)


def read_marker(task: Task, or_cleared: bool = False) -> Marker | None:
    file = task.folder / _CLEARED if or_cleared and not task.marker.exists() else task.marker
    try:
        return Marker(**read_json(file))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def intact(task: Task, marker: Marker, thorough: bool = False) -> bool:
    """Checksums are compared for files that were touched, or for all of them if `thorough`."""
    try:
        for name, (size, mtime_ns, checksum) in marker.files.items():
            file = task.out / name
            stat = file.stat()
            if stat.st_size != size or ((thorough or stat.st_mtime_ns != mtime_ns) and sha256(file) != checksum):
                return False
        for path, stamp in marker.stamps.items():
            place = locate(path, marker.storage_options)
            if stamp != (stamp_of_objects(place) if isinstance(place, Url) else stamp_of_files(place)):
                return False
    except (OSError, BucketError):  # If the task is asked for, its job tells the cause.
        return False
    return all(Path(path).exists() for path in marker.watched)


@contextmanager
def producing(task: Task, marker: Marker) -> Iterator[Path]:
    """Yields an empty folder. If the block succeeds, that becomes the task's output and the marker is written."""
    task.folder.mkdir(parents=True, exist_ok=True)
    # A job of a killed run may still be writing here.
    with writing_into(CACHE), locked(task.folder / "lock"):
        (task.folder / "lock").touch()  # Its time tells when the job started.
        task.marker.unlink(missing_ok=True)
        partial = task.out.with_name("partial")
        for stale in (partial, task.out):
            shutil.rmtree(stale, ignore_errors=True)
        try:
            with writing_into(Path(task.root), None if task.root == str(CACHE) else "cache_dir"):
                partial.mkdir(parents=True)
                yield partial
            for file in files_under(partial):
                stat = file.stat()
                marker.files[str(file.relative_to(partial))] = (stat.st_size, stat.st_mtime_ns, sha256(file))
            partial.rename(task.out)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        write_json(task.marker, asdict(marker))
        (task.folder / _CLEARED).unlink(missing_ok=True)
