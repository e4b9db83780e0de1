"""How the readers of shards, archives and lists find and read their files. They reach them through this alone."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from braceexpand import braceexpand

from feedbench.errors import UserError

AGAIN = "run again, without rescan: false, to list the source afresh"


def is_folder(path: Path) -> bool:
    return path.is_dir()


def is_file(path: Path) -> bool:
    return path.is_file()


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_results(folder: Path) -> bool:
    """A results folder inside the source holds our own copies of the pictures."""
    return (folder / "cache" / "run.lock").exists()


def expand(path: Path) -> list[Path]:
    """The files that a pattern such as `{000..009}.tar` or `train-*.parquet` names. Any other path is itself."""
    if path.exists():
        return [path]
    try:
        names = list(braceexpand(str(path), escape=False))
    except ValueError:  # The braces do not pair up.
        return [path]
    return [Path(each) for name in names for each in sorted(glob.glob(name)) or [name]]  # noqa: PTH207 (it is absolute)


def walk(folder: Path, below: str = "") -> Iterator[str]:
    """The relative paths of the files, without clutter, and lazily. A link to a folder above is not followed."""
    with os.scandir(folder / below) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            # Path answers also for a link that leads to itself, but asks the disk each time.
            if not (Path(entry) if entry.is_symlink() else entry).is_dir():
                yield below + entry.name
            elif not is_results(Path(entry)) and not (folder / below).resolve().is_relative_to(Path(entry).resolve()):
                yield from walk(folder, f"{below}{entry.name}/")


def size_of(path: Path) -> int:
    return path.stat().st_size


def _stamp(found: os.stat_result) -> int:
    return found.st_mtime_ns ^ found.st_size


def stamp_of(path: Path) -> int:
    """A number that changes when the file does."""
    return _stamp(path.stat())


@contextmanager
def open_file(path: Path, stamp: int | None = None) -> Iterator[BinaryIO]:
    """A file that can seek. With a stamp, it must still be the one that was listed."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); mend that, and run again.") from None
    with file:
        if stamp not in (None, _stamp(os.fstat(file.fileno()))):
            raise UserError(f"{path}: this file changed after the source was listed; {AGAIN}.")
        yield file


def read_range(path: Path, start: int, size: int, stamp: int | None = None) -> bytes:
    """Fewer bytes if the file ends first."""
    with open_file(path, stamp) as file:
        file.seek(start)
        return file.read(size)
