"""JSON Lines, or one JSON array of objects. Numbers are kept as they are written, since identifiers are text."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedbench.errors import UserError
from feedbench.tables.user_columns import Cells, Wanted, quoted, several_values

_GAP = r"(?:[\s,]+|(?://|#|```)[^\n]*)*+"
_BETWEEN = re.compile(_GAP)
_START = re.compile(_GAP + r"(?:(\[)" + _GAP + r")?(?=\{)")
# Python writes a missing value of any column as NaN.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda word: "" if word == "NaN" else word)


def looks_like_json(text: str) -> bool:
    return _START.match(text) is not None


def read_json_rows(text: str, wanted: Wanted) -> Cells:
    values: dict[str, list[Any]] = {name: [] for name in wanted.spellings}
    layouts: dict[tuple[str, ...], list[tuple[list[Any], str | None]]] = {}
    headers: dict[str, str] = {}
    lines = []
    for line, record in _records(text, wanted, _DECODER):
        keys = tuple(record)
        if keys not in layouts:
            found = {name: keys[at] for name, at in wanted.find(keys, f"{wanted.path}, line {line}").items()}
            headers = found | headers
            layouts[keys] = [(column, found.get(name)) for name, column in values.items()]
        if keys:
            lines.append(line)
            for column, key in layouts[keys]:
                column.append(record.get(key))
    names = list(dict.fromkeys(key for keys in layouts for key in keys))
    wanted.require(headers, names, str(wanted.path))
    columns = {name: _as_text(values[name], headers[name], lines, wanted) for name in headers}
    return Cells(columns, headers, names, partial(_values, text, wanted), np.array(lines, np.int64))


def _values(text: str, wanted: Wanted, key: str) -> pa.Array:
    values = [record.get(key) for _, record in _records(text, wanted, json.JSONDecoder()) if record]
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError) as error:
        raise UserError(f"{wanted.path}: the values of {quoted(key)} are not of one kind ({error}).") from None


def _records(text: str, wanted: Wanted, decoder: json.JSONDecoder) -> Iterator[tuple[int, dict[Any, Any]]]:
    start = _START.match(text)
    assert start is not None
    position, counted, line, in_array = start.end(), 0, 1, bool(start[1])
    while position < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if in_array and text[position] == "]":
            in_array, end = False, position + 1
        else:
            try:
                record, end = decoder.raw_decode(text, position)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise UserError(f"{wanted.path}, line {line}: not valid JSON ({cause}); mend this record.") from None
            if not isinstance(record, dict):
                raise UserError(f"{wanted.path}, line {line}: expected an object, but found {quoted(record)}.")
            yield line, record
        gap = _BETWEEN.match(text, end)
        position = gap.end() if gap else end
    if in_array:
        raise UserError(f"{wanted.path}, line {line}: the JSON array never ends; is the file cut short?")


def _as_text(values: list[Any], header: str, lines: list[int], wanted: Wanted) -> pa.Array:
    words = {True: "true", False: "false", None: ""}
    if not {list, dict}.isdisjoint(map(type, values)):
        row = next(row for row, value in enumerate(values) if isinstance(value, list | dict))
        raise several_values(f"{wanted.path}, line {lines[row]}", header)
    try:
        return pc.utf8_trim_whitespace(pa.array([words.get(value, value) for value in values], pa.string()))
    except UnicodeEncodeError as error:
        line = lines[values.index(error.object)]
        raise UserError(f"{wanted.path}, line {line}: {quoted(header)} is not valid Unicode; mend it.") from None
