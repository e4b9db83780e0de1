"""Whole columns of an FFCV file. Only the rows, and the pages that hold a wanted value, are read."""

import json
import mmap
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.loading.stores.ffcv_format import Kind
from feedbench.preparing.sources.ffcv_layout import Field, Layout

MAX_TEXT_BYTES = 256
_ROWS_AT_ONCE = 2**15
# Mapped pages count as the process's memory, so the file is mapped a window at a time.
_WINDOW_BYTES = 2**26


def read_cells(layout: Layout, fields: Sequence[Field]) -> list[np.ndarray]:
    """What the rows hold for each field: numbers, or where in the pages its values lie."""
    columns = [np.empty(layout.count, layout.row[field.key]) for field in fields]
    with layout.path.open("rb", buffering=0) as file:
        _advise(file.fileno(), "POSIX_FADV_RANDOM", 0, 0)
        for start in range(0, layout.count, _ROWS_AT_ONCE):
            size, count = layout.row.itemsize, min(_ROWS_AT_ONCE, layout.count - start)
            rows = np.frombuffer(os.pread(file.fileno(), count * size, layout.rows_at + start * size), layout.row)
            for column, field in zip(columns, fields, strict=True):
                column[start : start + count] = rows[field.key]
    return columns


def _advise(descriptor: int, advice: str, offset: int, length: int) -> None:
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, length, getattr(os, advice))


def _gather(layout: Layout, requests: Sequence[tuple[np.ndarray, int]]) -> list[np.ndarray]:
    """For each request, a matrix of the `width` bytes at each offset. All are served in one pass over the file."""
    orders = [np.argsort(offsets, kind="stable") for offsets, _ in requests]
    ordered = [offsets[order] for (offsets, _), order in zip(requests, orders, strict=True)]
    results = [np.empty(len(offsets), f"V{width}") for offsets, width in requests]
    widest = max(width for _, width in requests)
    with layout.path.open("rb", buffering=0) as file:
        for start in range(0, layout.table_at, _WINDOW_BYTES):
            spans = [slice(*np.searchsorted(offsets, [start, start + _WINDOW_BYTES])) for offsets in ordered]
            inside = [offsets[span] - start for offsets, span in zip(ordered, spans, strict=True)]
            if not any(map(len, inside)):
                continue
            length = min(_WINDOW_BYTES + widest, layout.table_at - start)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start) as window:
                _avoid_pictures(file.fileno(), window, start, inside)
                for result, order, span, offsets in zip(results, orders, spans, inside, strict=True):
                    if len(offsets):
                        shape = (length - result.itemsize + 1,)
                        result[order[span]] = np.ndarray(shape, result.dtype, window, strides=(1,))[offsets]
    return [result.view(np.uint8).reshape(len(result), result.itemsize) for result in results]


def _avoid_pictures(descriptor: int, window: mmap.mmap, start: int, inside: list[np.ndarray]) -> None:
    """Where values lie far apart, turns off reading ahead, and asks for their pages all at once in its place."""
    if max(map(len, inside)) * 2 * mmap.PAGESIZE > max(offsets[-1] - offsets[0] for offsets in inside if len(offsets)):
        return
    window.madvise(mmap.MADV_RANDOM)
    for page in np.unique(np.concatenate(inside) // mmap.PAGESIZE).tolist():
        _advise(descriptor, "POSIX_FADV_WILLNEED", start + page * mmap.PAGESIZE, mmap.PAGESIZE)


def _read_pages(layout: Layout, fields: Sequence[Field], cells: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each field's values as a matrix of bytes, padded with NULs."""
    requests, parts = [], []
    for field, column in zip(fields, cells, strict=True):
        offsets = (column if field.array is not None else column["offset"]).astype(np.int64)
        sizes = np.full(1, field.array.itemsize) if field.array is not None else column["size"].astype(np.int64)
        too_long = (sizes > MAX_TEXT_BYTES) | (sizes < 0)
        if too_long.any():
            raise layout.error(field, int(too_long.argmax()), f"is longer than the limit of {MAX_TEXT_BYTES} bytes")
        outside = ((offsets < layout.rows_end) | (offsets > layout.table_at - sizes)) & (sizes > 0)
        if outside.any():
            raise layout.error(field, int(outside.argmax()), "points outside the pages; copy the file again")
        groups = {int(size): sizes == size if len(sizes) > 1 else slice(None) for size in np.unique(sizes) if size}
        requests += [(offsets[rows], size) for size, rows in groups.items()]
        parts.append(groups)
    gathered, matrices = iter(_gather(layout, requests) if requests else []), []
    for groups in parts:
        if any(isinstance(rows, slice) for rows in groups.values()):
            matrices.append(next(gathered))
            continue
        matrix = np.zeros((layout.count, max(groups, default=1)), np.uint8)
        for size, rows in groups.items():
            matrix[rows, :size] = next(gathered)
        matrices.append(matrix)
    return matrices


def holds_a_number(field: Field) -> bool:
    array = field.array
    return field.in_row or (array is not None and array.base.kind in "biuf" and array.itemsize == array.base.itemsize)


def _holds_text(field: Field) -> bool:
    if field.array is None:
        return field.kind in (Kind.BYTES, Kind.JSON)
    return field.array.base.kind == "S" or field.array.base in (np.uint8, np.int8)


def read_values(
    layout: Layout, numbers: Sequence[Field], texts: Sequence[Field] = ()
) -> tuple[list[np.ndarray], list[pd.Categorical]]:
    """A column for each field. A whole number may stand in for text."""
    for field in numbers:
        if not holds_a_number(field):
            raise layout.error(field, 0, f"is of the type {field.kind.name.lower()}; expected one number")
    for field in texts:
        if not _holds_text(field) and field.kind != Kind.INTEGER:
            raise layout.error(field, 0, f"is of the type {field.kind.name.lower()}; expected text as bytes")
    fields = list(dict.fromkeys([*numbers, *texts]))
    values = dict(zip(fields, read_cells(layout, fields), strict=True))
    paged = [field for field in fields if not field.in_row]
    values |= zip(paged, _read_pages(layout, paged, [values[field] for field in paged]), strict=True)
    with ThreadPoolExecutor() as pool:
        return (
            [values[field] if field.array is None else values[field].view(field.array.base)[:, 0] for field in numbers],
            list(pool.map(lambda field: _as_text(layout, field, values[field]), texts)),
        )


def read_column(layout: Layout, field: Field) -> list[Any]:
    """Each sample's number, text, or array as nested lists."""
    if field.array is not None and field.array.base.kind in "biuf" and not holds_a_number(field):
        (matrix,) = _read_pages(layout, [field], read_cells(layout, [field]))
        return list(matrix.view(field.array.base).reshape(-1, *field.array.shape).tolist())
    numbers, texts = read_values(layout, *(([field], []) if holds_a_number(field) else ([], [field])))
    return list((numbers or texts)[0].tolist())


def _as_text(layout: Layout, field: Field, values: np.ndarray) -> pd.Categorical:
    """Each distinct value is decoded once."""
    if values.ndim == 1:
        codes, numbers = pd.factorize(values)
        return pd.Categorical.from_codes(codes, pd.Index(numbers.astype(str)))
    column = pa.FixedSizeBinaryArray.from_buffers(pa.binary(values.shape[1]), len(values), [None, pa.py_buffer(values)])
    encoded = column.dictionary_encode()
    codes, names = encoded.indices.to_numpy(), list[str]()
    for padded in encoded.dictionary.to_pylist():
        try:
            names.append(_decode(padded, field.kind))
        except ValueError:
            sample = int((codes == len(names)).argmax())
            raise layout.error(field, sample, f"holds {padded[:24]!r}, which is not text padded with NULs") from None
    merged, distinct = pd.factorize(pd.Index(names))
    return pd.Categorical.from_codes(codes if len(distinct) == len(names) else merged[codes], distinct, validate=False)


def _decode(padded: bytes, kind: Kind) -> str:
    text = padded.rstrip(b"\0").decode()
    if kind == Kind.JSON:
        value = json.loads(text, parse_int=str, parse_float=str)
        text = "" if value is None else value
    if not isinstance(text, str) or not text.strip().isprintable():
        raise ValueError(text)
    return text.strip()
