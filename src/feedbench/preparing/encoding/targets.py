"""Masks and boxes as a catalogue holds them, at the stored picture's size. No encoding changes a mask's values."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from feedbench.loading.pixels.masks import encode_mask
from feedbench.loading.stores.dataset import RUNS

Catalogue = dict[str, np.ndarray]


def stored_mask(values: np.ndarray, width: int, height: int) -> bytes:
    """Each stored pixel takes the value at its centre, so the mask stays in line with the shrunken picture."""
    for axis, side in enumerate((height, width)):
        if side != values.shape[axis]:
            values = values.take((2 * np.arange(side) + 1) * values.shape[axis] // (2 * side), axis)
    return encode_mask(values)


def target_columns(rows: pd.DataFrame, masks: Sequence[bytes], scales: np.ndarray) -> Catalogue:
    """`scales` has the stored width and height over the source's. A sample without a mask has no bytes."""
    columns = {}
    if any(masks):
        columns["masks"] = np.frombuffer(b"".join(masks), np.uint8)
        columns["mask_ends"] = np.cumsum(list(map(len, masks)))
    if "boxes" in rows:
        corners = [
            np.reshape(own, (-1, 4)) * np.tile(scale, 2) for own, scale in zip(rows["boxes"], scales, strict=True)
        ]
        columns["boxes"] = np.concatenate(corners).astype(np.float32)
        columns["box_labels"] = np.concatenate([np.asarray(own, np.int64) for own in rows["box_labels"]])
        columns["box_ends"] = np.cumsum(list(map(len, corners)))
    return columns


def end_to_end(catalogues: Sequence[Mapping[str, np.ndarray]]) -> Catalogue:
    whole = {name: np.concatenate([each[name] for each in catalogues]) for name in catalogues[0]}
    for ends in RUNS.keys() & whole:
        whole[ends] = np.concatenate([np.diff(each[ends], prepend=0) for each in catalogues]).cumsum()
    return whole


def some_rows(catalogue: Catalogue, start: int, stop: int) -> Catalogue:
    part = {name: values[start:stop] for name, values in catalogue.items()}
    for ends in RUNS.keys() & part:
        first = catalogue[ends][start - 1] if start else 0
        part |= {name: catalogue[name][first : part[ends][-1]] for name in RUNS[ends]}
        part[ends] = part[ends] - first
    return part
