"""Lets several runs write the same export. Each shard has one writer, and the others wait and then find it written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedbench.files import locked, writing_into
from feedbench.preparing.export.spec import ExportSpec


@contextmanager
def sole_writer(lock: Path) -> Iterator[None]:
    """The lock's file does not stay, since the folder is the user's."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with locked(lock):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def writing_shard(spec: ExportSpec, name: str) -> Iterator[None]:
    with (
        _writing(spec),
        locked(spec.folder / ".writing", shared=True),
        sole_writer(spec.folder / f".writing-{name}"),
    ):
        yield


@contextmanager
def finishing(spec: ExportSpec) -> Iterator[None]:
    """Waits for every shard's writer, since what they have in progress would be taken for leftovers."""
    with _writing(spec), sole_writer(spec.folder / ".writing"):
        yield


@contextmanager
def _writing(spec: ExportSpec) -> Iterator[None]:
    with writing_into(spec.folder, "cache_dir" if spec.upload else "export.dir"):
        spec.folder.mkdir(parents=True, exist_ok=True)
        yield
