"""A folder of image files as a source."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from feedbench.buckets import Location, Url
from feedbench.errors import UserError
from feedbench.loading.folders.disk import list_folder, time_stamp
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.bucket_folder import list_prefix
from feedbench.preparing.sources.protocol import MAX_FILE_BYTES, Beside, Entry, Listing, Read, Source
from feedbench.preparing.sources.tree import as_listing
from feedbench.units import format_bytes


def recognises(path: Location) -> bool:
    return storage.is_folder(path)


def list_entries(source: Source) -> Listing:
    if isinstance(prefix := source.location, Url):
        return list_prefix(source, prefix)
    root = Path(source.path)
    return as_listing(source, list_folder(root, source), Beside([], partial(storage.head_of, root), source.path))


def file_of(source: Source, entry: Entry) -> Location:
    return source.location / (os.fsdecode(bytes.fromhex(entry.locator)) if entry.locator else entry.path)


def refuse_unreadable(entry: Entry) -> None:
    if entry.size < 0:
        raise BrokenImageError("missing, a broken link, or not a regular file")
    if entry.size > MAX_FILE_BYTES:
        raise BrokenImageError(f"{format_bytes(entry.size)} is past the limit of 1 GiB for one file")


def read_listed_file(path: Location, entry: Entry) -> bytes:
    """The file's bytes, provided that it is still the one that was listed."""
    refuse_unreadable(entry)
    if isinstance(path, Url):
        return path.read(stamp=entry.mtime_ns)
    try:
        with path.open("rb") as file:
            content, stat = file.read(), os.fstat(file.fileno())
    except FileNotFoundError:
        raise UserError(f"{path}: this file vanished after the source was listed; {storage.AGAIN}.") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); mend that or remove it, and run again.") from None
    if stat.st_size != entry.size or entry.mtime_ns not in (0, time_stamp(stat)):
        raise UserError(f"{path}: this file changed after the source was listed; {storage.AGAIN}.")
    return content


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    yield lambda entry: read_listed_file(file_of(source, entry), entry)
