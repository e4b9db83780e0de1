"""What a source of images offers, and which kind a path is.

Each kind is a module `feedbench.datasets.<kind>` with two functions:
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


@dataclass(frozen=True)
class Source:
    kind: str
    path: str
    max_pixels: int
    options: dict[str, Any] = field(default_factory=dict)
    """The other keys under `source`."""


@dataclass(frozen=True)
class Listing:
    entries: pd.DataFrame
    """The fields of `Entry`, in index order."""
    classes: list[str]
    warnings: list[str] = field(default_factory=list)
    has_paths: bool = True
    """False if `path` is made up."""


class BrokenImageError(Exception):
    """This picture cannot be used. The message is its reason in the quarantine list."""


Read = Callable[[Entry], bytes | np.ndarray]
"""Gives an image file's bytes, or its pixels, and may be called from several threads. It raises BrokenImageError for
a damaged picture, and UserError if the source changed or cannot be read, since that must not be cached."""
Reader = AbstractContextManager[Read]


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "folder"
    raise UserError(f"{path}: expected a folder of images.")


def list_entries(source: Source) -> Listing:
    listing: Listing = import_module(f"feedbench.datasets.{source.kind}").list_entries(source)
    if listing.entries.empty:
        raise UserError(f"{source.path}: no images found; expected class folders, a flat folder, or a table of paths.")
    refuse_too_many(source, len(listing.entries))
    return listing


def refuse_too_many(source: Source, count: int) -> None:
    if count > MAX_IMAGES:
        raise UserError(f"{source.path}: more than {MAX_IMAGES:,} images, which is the limit; give a part of them.")


def open_reader(source: Source) -> Reader:
    reader: Reader = import_module(f"feedbench.datasets.{source.kind}").open_reader(source)
    return reader


def entries_of(rows: pd.DataFrame) -> Iterator[Entry]:
    return map(Entry._make, zip(*(rows[name].tolist() for name in Entry._fields), strict=True))
