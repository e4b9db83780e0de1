"""The columns of `source.keep`, in the few types that an export carries: truth values, numbers, text and lists."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from feedbench.errors import UserError, one_line
from feedbench.preparing.sources.labels import separator_of
from feedbench.tables.user_columns import quoted
from feedbench.tables.user_values import MISSING


def _plain_type(kind: pa.DataType) -> pa.DataType | None:
    types = pa.types
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        inner = _plain_type(kind.value_type)
        return None if inner is None else pa.list_(inner)
    if types.is_integer(kind):
        return pa.int64()
    if types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        return pa.float64()
    if types.is_string(kind) or types.is_large_string(kind) or types.is_temporal(kind):
        return pa.string()
    return kind if types.is_boolean(kind) else None


def as_kept(values: pa.Array | pa.ChunkedArray | Sequence[Any], name: str, place: object) -> pa.Array:
    try:
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if (kind := _plain_type(column.type)) is not None:
            return column.cast(kind)
        cause = f"it holds {column.type}"
    except (pa.ArrowException, OverflowError) as error:
        cause = one_line(error)
    raise UserError(
        f"{place}: {quoted(name)} cannot be kept ({cause}); expected numbers, text or lists of one of them. Name a "
        f"part of a structure as in {name}.part."
    )


def part_of(column: pa.Array, names: Sequence[str]) -> pa.Array | None:
    """The field of a structure, or of each structure in a list, such as `bbox` of Hugging Face's `objects`."""
    if not names:
        return column
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        inner = part_of(column.values, names)
        return None if inner is None else type(column).from_arrays(column.offsets, inner, mask=column.is_null())
    if pa.types.is_struct(column.type) and column.type.get_field_index(names[0]) >= 0:
        return part_of(pc.struct_field(column, names[0]), names[1:])
    return None


def from_text(texts: pa.Array) -> pa.Array:
    """What cells of text stand for: numbers, lists in JSON, or several labels such as `Mass|Edema`."""
    missing = pc.is_in(pc.utf8_lower(texts), pa.array(MISSING))
    given = pc.if_else(missing, None, texts)
    # With a leading zero it is an identifier.
    if not pc.any(pc.match_substring_regex(given, r"^0\d|^\d{19,}$")).as_py():
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                return given.cast(kind)
    if pc.all(pc.starts_with(given, "[")).as_py():
        with suppress(ValueError, pa.ArrowException):
            return pa.array([text and json.loads(text) for text in given.to_pylist()])
    separator = separator_of(pc.unique(given.drop_null()).to_pylist(), "|;")
    return pc.split_pattern(given, separator) if separator else texts
