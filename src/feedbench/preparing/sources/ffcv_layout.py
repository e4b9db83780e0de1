"""The header and field descriptors of an FFCV file (format version 2), read without FFCV."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.stores.ffcv_format import (
    ALLOCATION,
    ARRAY_ARGUMENTS,
    CELLS,
    DESCRIPTOR,
    HEADER,
    NAME_BYTES,
    VERSION,
    Kind,
    row_type,
    rows_start,
)
from feedbench.tables.user_columns import plain_name, quoted


@dataclass(frozen=True)
class Field:
    position: int
    name: str
    kind: Kind
    array: np.dtype | None = None
    """For an array, a tensor or a custom field: its element type and shape, as one dtype."""

    @property
    def key(self) -> str:
        """Its name in a row. Names that were cut to 16 bytes need not be unique."""
        return f"f{self.position}"

    @property
    def in_row(self) -> bool:
        return self.kind in (Kind.FLOAT, Kind.INTEGER)


@dataclass(frozen=True)
class Layout:
    path: Path
    count: int
    fields: list[Field]
    table_at: int
    """Where the pages end and the allocation table starts."""

    @property
    def row(self) -> np.dtype:
        return row_type((field.key, field.kind) for field in self.fields)

    @property
    def rows_at(self) -> int:
        return rows_start(len(self.fields))

    @property
    def rows_end(self) -> int:
        return self.rows_at + self.count * self.row.itemsize

    def find(self, *names: str) -> Field | None:
        """The field with the first of these names that is there, ignoring letter case and punctuation."""
        for name in names:
            found = [field for field in self.fields if field.name == name[:NAME_BYTES]] or [
                field for field in self.fields if plain_name(field.name) == plain_name(name[:NAME_BYTES])
            ]
            if len(found) > 1:
                raise UserError(
                    f"{self.path}: fields {found[0].position} and {found[1].position} could both be {quoted(name)}, "
                    f"as FFCV keeps {NAME_BYTES} letters of a name; write the file with names that differ."
                )
            if found:
                return found[0]
        return None

    def missing(self, name: str, key: str) -> UserError:
        names = ", ".join(quoted(field.name) for field in self.fields[:20])
        return UserError(f"{self.path}: no field is named {quoted(name)} among {names}; give its name under {key}.")

    def error(self, field: Field, sample: int, problem: str) -> UserError:
        return UserError(f"{self.path}, sample {sample}: the field {quoted(field.name)} {problem}.")


def read_layout(path: Path) -> Layout:
    """Refuses a file that is foreign, unfinished or shorter than its header says."""
    with path.open("rb", buffering=0) as file:
        size, header = os.fstat(file.fileno()).st_size, file.read(HEADER.size)
        if size < HEADER.size:
            raise _cut_short(path, size, "header")
        version, field_count, page_size, count, table_at = HEADER.unpack(header)
        if not field_count or page_size.bit_count() != 1 or version > 99:
            raise UserError(f"{path}, byte 0: this is not the header of an FFCV file; check the path.")
        if version != VERSION:
            raise UserError(f"{path}, byte 0: FFCV format version {version}, not 2; write it again with FFCV 1.")
        if not table_at:
            raise UserError(f"{path}, byte 16: FFCV's writer never finished this file; write it again.")
        descriptors = file.read(DESCRIPTOR.size * field_count)
    if len(descriptors) < DESCRIPTOR.size * field_count:
        raise _cut_short(path, size, "list of fields")
    fields = [_field(path, position, *values) for position, values in enumerate(DESCRIPTOR.iter_unpack(descriptors))]
    layout = Layout(path, count, fields, table_at)
    if layout.rows_end > table_at:
        raise UserError(f"{path}, byte 8: {count:,} samples do not fit in the file, which is damaged; copy it again.")
    table_end = table_at + ALLOCATION.itemsize * count * sum(not field.in_row for field in fields)
    for end, part in ((layout.rows_end, "rows"), (table_at, "pages"), (table_end, "allocation table")):
        if size < end:
            raise _cut_short(path, size, part)
    if not count:
        raise UserError(f"{path}: the file holds no samples; write it again.")
    return layout


def _cut_short(path: Path, size: int, part: str) -> UserError:
    return UserError(f"{path}, byte {size:,}: the FFCV file is cut short inside its {part}; copy it again.")


def _field(path: Path, position: int, code: int, padded_name: bytes, arguments: bytes) -> Field:
    name = padded_name.partition(b"\0")[0].decode("ascii", "replace")
    place = f"{path}, field {position} ({quoted(name)})"
    if code not in list(Kind):
        raise UserError(f"{place}: FFCV has no type {code}, so the file is damaged or foreign; copy it again.")
    if code in CELLS:
        return Field(position, name, Kind(code))
    array = _array_type(arguments)
    if array is None and code == Kind.CUSTOM:
        raise UserError(
            f"{place}: this custom field is not an array, so the width of a row is unknown; write the file again "
            "with FFCV's own field types."
        )
    if array is None:
        raise UserError(f"{place}: the array's shape or type is damaged; copy the file again.")
    return Field(position, name, Kind(code), array)


def _array_type(arguments: bytes) -> np.dtype | None:
    *shape, length = ARRAY_ARGUMENTS.unpack_from(arguments)
    shape = np.trim_zeros(shape, "b")
    try:
        members = json.loads(arguments[ARRAY_ARGUMENTS.size :][:length])
        element = np.dtype([tuple(member) for member in members])[0]
        return None if element.hasobject or not math.prod(shape) else np.dtype((element, tuple(shape)))
    except (ValueError, TypeError, IndexError, KeyError):
        return None
