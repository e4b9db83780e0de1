"""Lets several runs write the same export. Each shard has one writer, and the others wait and then find it written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedbench.files import locked, writing_into
from feedbench.preparing.export.recipe import Recipe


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
def writing_shard(recipe: Recipe, name: str) -> Iterator[None]:
    with (
        _writing(recipe),
        locked(recipe.folder / ".writing", shared=True),
        sole_writer(recipe.folder / f".writing-{name}"),
    ):
        yield


@contextmanager
def finishing(recipe: Recipe) -> Iterator[None]:
    """Waits for every shard's writer, since what they have in progress would be taken for leftovers."""
    with _writing(recipe), sole_writer(recipe.folder / ".writing"):
        yield


@contextmanager
def _writing(recipe: Recipe) -> Iterator[None]:
    with writing_into(recipe.folder, "cache_dir" if recipe.upload else "export.dir"):
        recipe.folder.mkdir(parents=True, exist_ok=True)
        yield
