"""FFCV's file format, version 2, for the store that writes it and the source that reads it.

A file holds a header, a descriptor for each field, a row for each sample, the pages with the values that do not fit
in a row, and a table of the allocations in those pages.
"""

import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

VERSION = 2
NAME_BYTES = 16
MAX_SIDE = 65535
JPEG_MODE, RAW_MODE = 0, 1

HEADER = struct.Struct("<HHIQQ")
DESCRIPTOR = struct.Struct(f"<B{NAME_BYTES}s1024s")
"""A field's kind, name and arguments."""
ARRAY_ARGUMENTS = struct.Struct("<33Q")
"""An array's shape, and the length of the JSON that follows and names its element type."""
ALLOCATION = np.dtype([("sample", "<u8"), ("offset", "<u8"), ("size", "<u8")])


class Header(NamedTuple):
    version: int
    field_count: int
    page_bytes: int
    sample_count: int
    table_at: int
    """Where the pages end and the allocation table starts. It is 0 until the writer has finished."""


class Kind(IntEnum):
    FLOAT = 0
    INTEGER = 1
    IMAGE = 2
    BYTES = 3
    ARRAY = 4
    JSON = 5
    TENSOR = 6
    CUSTOM = 255


_SPAN = np.dtype([("offset", "<u8"), ("size", "<u8")])
CELLS = {
    Kind.FLOAT: np.dtype("<f8"),
    Kind.INTEGER: np.dtype("<i8"),
    Kind.IMAGE: np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("offset", "<u8")]),
    Kind.BYTES: _SPAN,
    Kind.JSON: _SPAN,
}
"""What a row holds for a field. The other kinds are arrays of a fixed size, of which it holds only the offset."""


def row_type(fields: Iterable[tuple[str, Kind]]) -> np.dtype:
    return np.dtype([(name, CELLS.get(kind, "<u8")) for name, kind in fields], align=True)


def rows_start(field_count: int) -> int:
    return HEADER.size + DESCRIPTOR.size * field_count
