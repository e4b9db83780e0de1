"""Lays out the source's sizes and the kept columns for each split, as loading/stores/columns.py describes."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedbench.errors import UserError
from feedbench.files import sha256
from feedbench.loading.stores.columns import BUILT_IN, SOURCE_SIZE, Columns, Layout, columns_file
from feedbench.loading.stores.dataset import write_catalogue

_EXACT_IN_A_FLOAT = 2**53


def _is_list(cells: pa.Array) -> bool:
    return bool(pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type))


def _numbers(cells: pa.Array) -> np.ndarray | None:
    """The cells as one array, if they are numbers or lists of one shape. A missing number becomes NaN."""
    if _is_list(cells):
        lengths = pc.unique(cells.value_lengths()).to_pylist() or [0]
        inner = _numbers(cells.flatten()) if len(lengths) == 1 and not cells.null_count else None
        return None if inner is None else inner.reshape(len(cells), lengths[0], *inner.shape[1:])
    if not any(kind(cells.type) for kind in (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)):
        return None
    if cells.null_count:
        if pa.types.is_integer(cells.type) and (pc.max(pc.abs(cells)).as_py() or 0) > _EXACT_IN_A_FLOAT:
            return None
        cells = cells.cast(pa.float64())
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def _laid_out(cells: pa.Array) -> tuple[Layout, np.ndarray, np.ndarray]:
    """The layout, the values, and how many of them each cell has, which is -1 for a missing list."""
    if (values := _numbers(cells)) is not None:
        return "array", values, np.ones(len(cells), np.int64)
    if _is_list(cells) and (values := _numbers(cells.flatten())) is not None:
        return "ragged", values, cells.value_lengths().fill_null(-1).to_numpy().astype(np.int64)
    texts = [json.dumps(cell, ensure_ascii=False).encode() for cell in cells.to_pylist()]
    return "json", np.frombuffer(b"".join(texts), np.uint8), np.array(list(map(len, texts)), np.int64)


def write_columns(splits: Mapping[str, pd.DataFrame], kept: pa.Table | None, out: Path) -> Columns:
    """`splits` has the rows in stored order. A column has one layout in all of them."""
    arrays = {
        split: {SOURCE_SIZE: np.ascontiguousarray(rows[["width", "height"]], np.int32)}
        for split, rows in splits.items()
    }
    layouts: dict[str, Layout] = {}
    if kept is not None:
        indices = np.concatenate([rows["index"] for rows in splits.values()])
        kept = kept.take(pc.index_in(indices, kept["index"].cast(pa.int64()))).drop_columns("index")
        edges = np.cumsum([0, *map(len, splits.values())])
        for number, name in enumerate(kept.column_names):
            if name in BUILT_IN:
                raise UserError(f'config key source.keep: "{name}" is a field of every export; rename that column.')
            layouts[name], values, lengths = _laid_out(kept[name].combine_chunks())
            starts = np.concatenate([[0], np.cumsum(np.maximum(lengths, 0))])
            for own, first, last in zip(arrays.values(), edges, edges[1:], strict=False):
                own[f"values{number}"] = values[starts[first] : starts[last]]
                if layouts[name] != "array":
                    own[f"starts{number}"] = starts[first:last] - starts[first]
                    own[f"lengths{number}"] = lengths[first:last]
    for split, own in arrays.items():
        write_catalogue(columns_file(out, split), own)
    return Columns(layouts, {split: sha256(columns_file(out, split)) for split in splits})
