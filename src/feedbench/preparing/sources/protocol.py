"""What a source of images offers, and which kind a path is.

Each kind in the registry has a module with three functions: `recognises(path) -> bool`,
`list_entries(source) -> Listing` and `open_reader(source) -> Reader`. None imports torch or FFCV.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.buckets import Location, Url, locate
from feedbench.errors import UserError
from feedbench.loading.folders.rules import Rules, refuse_too_many
from feedbench.loading.folders.splits import training_first
from feedbench.preparing.sources import SOURCES, TAR_SUFFIXES, bucket, storage
from feedbench.urls import is_url

MAX_FILE_BYTES = 2**30


class Entry(NamedTuple):
    """One row of a listing."""

    path: str
    """Relative to the source, with forward slashes. Sources without paths make one from the position."""
    label: str
    class_id: int
    split: str
    """The split's name, or "" if there are none."""
    locator: str
    """Whatever the reader needs, beside `path`, to find the picture."""
    size: int
    mtime_ns: int
    """A stamp that changes with its file, its container or its object. 0 for a file of our own cache."""
    number: int = -1
    """Its index, once the listing is stored."""


COLUMNS = list(Entry._fields[:-1])
"""Those of a listing."""


@dataclass(frozen=True)
class Source(Rules):
    """Where the images are, and the keys under `source`, which config.py explains."""

    kind: str
    path: str
    max_pixels: int
    root: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    range: list[float] | None = None
    axes: str | None = None
    alpha: bool | None = None
    text_encoding: str | None = None
    copy: str = ""
    """A folder of the cache that holds the pictures in another form: compressed files unpacked, or the benchmark's
    sample as its stock reader would cache it."""
    storage_options: dict[str, Any] = field(default_factory=dict)

    @property
    def location(self) -> Location:
        return locate(self.path, self.storage_options)

    @property
    def moved(self) -> list[str]:
        """The loader's fields for its masks and boxes."""
        return ["mask"] * bool(self.masks) + ["boxes", "box_labels"] * bool(self.boxes)

    @property
    def remote(self) -> bool:
        return is_url(self.path) or is_url(self.root)

    @property
    def own_columns(self) -> dict[str, str]:
        """Those of `columns` that are in the source itself. With `labels`, the label's is in that file."""
        return {role: own for role, own in self.columns.items() if role != "label" or not self.labels}

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The values that mean black and white."""
        given = self.range
        return (given[0], given[1]) if given else None


@dataclass(frozen=True)
class Beside:
    """The files that lie beside the pictures, and were not used."""

    paths: list[str]
    head: Callable[[str, int], bytes]
    """At most so many bytes from the start of one."""
    folder: str = ""
    """Where their paths start, if that is on a disk."""

    def read(self, path: str) -> bytes:
        return self.head(path, MAX_FILE_BYTES)


@dataclass(frozen=True)
class Listing:
    entries: pd.DataFrame
    """It has `COLUMNS`, in index order."""
    classes: list[str]
    warnings: list[str] = field(default_factory=list)
    has_paths: bool = True
    """False if `path` is made up."""
    record_fields: list[str] = field(default_factory=list)
    """Those of an annotation's four fields that the source itself holds."""
    labels_from: str = ""
    """As in "3 classes, from ...". Empty without labels."""
    doubts: list[str] = field(default_factory=list)
    """Warnings about the labels, which are void if other labels replace these."""
    left_out: list[str] = field(default_factory=list)
    """Such as "3 files (.txt)"."""
    kept: dict[str, pa.Array] = field(default_factory=dict)
    """The columns of `source.keep` that were found, with a value for each entry."""
    has_class_names: bool = False
    """The source itself says what its classes are, so they are not doubted as a column's values would be."""
    applied: tuple[str, ...] = ()
    """Those of the keys `exclude` and `class_depth` that the source's own reader has seen to."""
    beside: Beside | None = None
    box_classes: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    """Sentences on its masks and boxes, which `entries` then has in the columns that targets.py names."""


Read = Callable[[Entry], bytes | np.ndarray]
"""Gives an image file's bytes, or its pixels, and may be called from several threads. It raises BrokenImageError for
a damaged picture, and UserError if the source changed or cannot be read, since that must not be cached."""
Reader = AbstractContextManager[Read]


def format_of(path: Path) -> str:
    """folder, hdf5, ffcv, archive or table. A damaged file goes by its name, so its own reader says what is wrong."""
    if path.is_dir():
        return "folder"
    if not path.is_file():
        raise UserError(f"{path}: this is neither a file nor a folder; save the data to a file.")
    with path.open("rb") as file:
        head, name = file.read(4096), path.name.lower()
    if name.endswith((".ffcv", ".beton")) or head.startswith(b"\x02\x00"):
        return "ffcv"
    if name.endswith((".h5", ".hdf5")) or any(head.startswith(b"\x89HDF", at) for at in (0, 512, 1024, 2048)):
        return "hdf5"
    return "archive" if name.endswith(TAR_SUFFIXES) or head.startswith(b"ustar", 257) else "table"


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def _refuse_unusable(url: Url) -> None:
    if url.name.lower().endswith((".h5", ".hdf5", ".ffcv", ".beton", *SOURCES["arrays"].shards)):
        raise UserError(
            f"{url}: HDF5 and FFCV files, and files of arrays, are read only from a disk; download the file."
        )
    for each in storage.expand(url):
        if (
            isinstance(each, Url)
            and not storage.is_file(each)
            and (bucket.is_pattern(each) or not bucket.objects(each))
        ):
            raise UserError(f"{each}: the bucket holds nothing under this name; check the URL.")


def kind_of(path: Location) -> str:
    if isinstance(path, Url):
        _refuse_unusable(path)
    return next(name for name, kind in SOURCES.items() if _module(kind.module).recognises(path))


def list_entries(source: Source) -> Listing:
    if not (source.masks or source.boxes):
        return _list_pictures(source)
    column = _module("targets").mask_column(source)
    listing = _list_pictures(replace(source, keep=[*source.keep, column]) if column else source)
    annotated: Listing = _module("targets").with_targets(source, listing)
    return annotated


def _list_pictures(source: Source) -> Listing:
    listing: Listing = _module(SOURCES[source.kind].module).list_entries(source)
    if listing.entries.empty:
        among = f" among {' and '.join(listing.left_out)}" if listing.left_out else ""
        holds = _module("foreign").what_it_holds(listing.beside) if listing.beside else ""
        raise UserError(
            f"{source.path}: no images found{among}. {holds or 'docs/reference/sources.md says what is read.'}"
        )
    refuse_too_many(source.path, len(listing.entries))
    settled: Listing = _module("settling").settle(source, listing)
    return settled


def open_reader(source: Source, rows: pd.DataFrame) -> Reader:
    """Each of `rows` may then be read once, and no other."""
    kind = SOURCES[source.kind]
    opener = _module(kind.module).open_reader
    reader: Reader = opener(source, rows) if kind.row_groups else opener(source)
    return _fetching_ahead(reader, rows) if source.remote and not kind.row_groups else reader


@contextmanager
def _fetching_ahead(reader: Reader, rows: pd.DataFrame) -> Iterator[Read]:
    with reader as read, bucket.fetching_ahead(read, entries_of(rows)) as fetched:
        yield fetched


def entries_of(rows: pd.DataFrame) -> Iterator[Entry]:
    names = [*COLUMNS, "index"] if "index" in rows else COLUMNS
    return map(Entry, *(rows[name].tolist() for name in names))


def split_order(rows: pd.DataFrame) -> list[str]:
    """The splits of these rows, starting with the one to train on."""
    return training_first({str(split): count for split, count in rows["split"].value_counts(sort=False).items()})
