"""How the readers of shards, archives and lists find and read their files. They reach them through this alone."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from braceexpand import braceexpand

from feedbench.buckets import Location, Url
from feedbench.errors import UserError
from feedbench.loading.folders.disk import is_clutter, is_results, time_stamp
from feedbench.preparing.sources import bucket

AGAIN = "run again, without rescan: false, to list the source afresh"


def is_folder(path: Location) -> bool:
    return path.is_dir() if isinstance(path, Path) else not (bucket.is_pattern(path) or bucket.info(path))


def is_file(path: Location) -> bool:
    return path.is_file() if isinstance(path, Path) else not bucket.is_pattern(path) and bool(bucket.info(path))


def expand(path: Location) -> list[Location]:
    """The files that a pattern such as `{000..009}.tar` or `train-*.parquet` names. Any other path is itself."""
    if isinstance(path, Path) and path.exists():
        return [path]
    try:
        names = list(braceexpand(str(path), escape=False))
    except ValueError:  # The braces do not pair up.
        return [path]
    if isinstance(path, Url):
        return [each for name in names for each in bucket.matching(Url(name, path.options))]
    return [Path(each) for name in names for each in sorted(glob.glob(name)) or [name]]  # noqa: PTH207 (it is absolute)


def walk(folder: Location, below: str = "") -> Iterator[str]:
    """The relative paths of the files, without clutter, and lazily. A link to a folder above is not followed."""
    if isinstance(folder, Url):
        yield from (name for name in bucket.objects(folder) if not any(map(is_clutter, name.split("/"))))
        return
    with os.scandir(folder / below) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            # Path answers also for a link that leads to itself, but asks the disk each time.
            if not (Path(entry) if entry.is_symlink() else entry).is_dir():
                yield below + entry.name
            elif not is_results(Path(entry)) and not (folder / below).resolve().is_relative_to(Path(entry).resolve()):
                yield from walk(folder, f"{below}{entry.name}/")


def size_of(path: Location) -> int:
    return path.stat().st_size if isinstance(path, Path) else bucket.existing(path).size


def _stamp(found: os.stat_result) -> int:
    return time_stamp(found) ^ found.st_size


def stamp_of(path: Location) -> int:
    """A number that changes when the file does."""
    return _stamp(path.stat()) if isinstance(path, Path) else bucket.existing(path).stamp


@contextmanager
def open_file(path: Location, stamp: int | None = None, likely_bytes: int = 0) -> Iterator[BinaryIO]:
    """A file that can seek. With a stamp, it must still be the one that was listed."""
    if isinstance(path, Url):
        yield cast(BinaryIO, bucket.ObjectFile(path, stamp, likely_bytes))
        return
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); mend that, and run again.") from None
    with file:
        if stamp not in (None, _stamp(os.fstat(file.fileno()))):
            raise UserError(f"{path}: this file changed after the source was listed; {AGAIN}.")
        yield file


def read_range(path: Location, start: int, size: int, stamp: int | None = None) -> bytes:
    """Fewer bytes if the file ends first."""
    if isinstance(path, Url):
        return bucket.read_range(path, start, size, stamp)
    with open_file(path, stamp) as file:
        file.seek(start)
        return file.read(size)


def head_of(folder: Path, name: str, most: int) -> bytes:
    return read_range(folder / name, 0, min(most, size_of(folder / name)))
