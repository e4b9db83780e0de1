"""What a source of images offers, and which kind a path is.

The kinds are folder, table, hdf5 and ffcv. Each has a module with two functions:
`list_entries(source) -> Listing` and `open_reader(source) -> Reader`. Neither imports torch or FFCV.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from feedbench.errors import UserError

MAX_IMAGES = 20_000_000
UNLABELLED = -1
_MODULES = {"folder": "folder", "table": "table", "hdf5": "hdf5_file", "ffcv": "ffcv_file"}
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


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
    """Inside an HDF5 or FFCV file: the stamp of that file."""


@dataclass(frozen=True)
class Source:
    kind: str
    path: str
    max_pixels: int
    options: dict[str, Any] = field(default_factory=dict)
    """The other keys under `source`, and `text_encoding`. Only those that are set, so a new key changes no digest."""

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The values that mean black and white."""
        given = self.options.get("range")
        return (given[0], given[1]) if given else None

    @property
    def alpha(self) -> bool | None:
        return self.options.get("alpha")

    @property
    def text_encoding(self) -> str | None:
        return self.options.get("text_encoding")


@dataclass(frozen=True)
class Listing:
    entries: pd.DataFrame
    """The fields of `Entry`, in index order."""
    classes: list[str]
    warnings: list[str] = field(default_factory=list)
    has_paths: bool = True
    """False if `path` is made up."""
    record_fields: list[str] = field(default_factory=list)
    """Those of an annotation's four fields that the source itself holds."""


class BrokenImageError(Exception):
    """This picture cannot be used. The message is its reason in the quarantine list."""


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
    return "archive" if name.endswith(_ARCHIVES) or head.startswith(b"ustar", 257) else "table"


def kind_of(path: Path) -> str:
    kind = format_of(path)
    if kind == "archive" or path.suffix.lower() == ".zip":
        raise UserError(f"{path}: images are not read from an archive; unpack it, and give the folder.")
    return kind


def list_entries(source: Source) -> Listing:
    listing: Listing = import_module(f"feedbench.preparing.sources.{_MODULES[source.kind]}").list_entries(source)
    if listing.entries.empty:
        raise UserError(f"{source.path}: no images found; expected class folders, a flat folder, or a table of paths.")
    refuse_too_many(source, len(listing.entries))
    return listing


def refuse_too_many(source: Source, count: int) -> None:
    if count > MAX_IMAGES:
        raise UserError(f"{source.path}: more than {MAX_IMAGES:,} images, which is the limit; give a part of them.")


def open_reader(source: Source) -> Reader:
    reader: Reader = import_module(f"feedbench.preparing.sources.{_MODULES[source.kind]}").open_reader(source)
    return reader


def entries_of(rows: pd.DataFrame) -> Iterator[Entry]:
    return map(Entry._make, zip(*(rows[name].tolist() for name in Entry._fields), strict=True))
