"""What an HDF5 file holds for each row of its array of pictures: the split, and the columns of `source.keep`."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.errors import UserError
from feedbench.loading.folders.splits import is_training, split_word
from feedbench.preparing.sources.hdf5_arrays import ImageArray, read_array
from feedbench.preparing.sources.image_table import splits_in
from feedbench.preparing.sources.kept import as_kept
from feedbench.preparing.sources.labels import labels_of_array
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user_columns import quoted

_SPLIT_NAMES = ("split", "splits", "subset", "set")


def _fuel_splits(file: h5py.File, array: ImageArray) -> np.ndarray | None:
    """Fuel records in the attribute `split` which rows of each array belong to which split."""
    records = np.asarray(file.attrs.get("split"))
    if not {"split", "source", "start", "stop"} <= set(records.dtype.names or ()):
        return None
    splits = np.full(array.count, "unsplit", object)
    # Where splits overlap, the one that is held out wins.
    for record in sorted(records, key=lambda record: not is_training(record["split"].decode())):
        if record["source"].decode() == array.images:
            listed = "indices" in record.dtype.names and record["indices"]
            splits[file[listed][()] if listed else slice(record["start"], record["stop"])] = record["split"].decode()
    return splits


def row_splits(source: Source, file: h5py.File, array: ImageArray) -> tuple[np.ndarray | None, list[str]]:
    """Each row's split, if the file tells it, and a warning if it seems to tell it in a way that is not read."""
    own, group = source.own_columns.get("split"), file[array.images].parent
    if own is None and (fuel := _fuel_splits(file, array)) is not None:
        return fuel, []
    if own:
        beside = {own: file[own]} if isinstance(file.get(own), h5py.Dataset) else {}
    else:
        beside = {name: node for name in group if isinstance(node := group.get(name), h5py.Dataset)}
    for name, dataset in beside.items():
        if dataset.size == array.count and name != array.images and dataset.name != f"/{array.labels}":
            is_named = bool(own) or name.lower() in _SPLIT_NAMES
            if is_named or split_word(name):
                values = labels_of_array(read_array(dataset), array.count, f"{source.path}, dataset {quoted(name)}")
                if (
                    found := pd.Series(values).astype(str) if is_named else splits_in(name, pa.array(values))
                ) is not None:
                    return found.str.lower().to_numpy(), []
    names = [
        *file.attrs,
        *file[array.images].attrs,
        *(name for name in beside if name not in (array.images, array.labels)),
    ]
    unread = [name for name in names if name.lower() in _SPLIT_NAMES or split_word(name) in ("val", "valid", "test")]
    if split_word(array.images) or not unread:
        return None, []
    return None, [
        f"{source.path} has {quoted(unread[0])}, which is not read, so all its pictures are one split. To hold some "
        "out, name an array with each row's split as source.columns.split, or give a table of them as source.labels."
    ]


def _nested(values: np.ndarray) -> pa.Array:
    if values.dtype.kind == "O":
        return pa.array([each.tolist() if isinstance(each, np.ndarray) else each for each in values.tolist()])
    column = pa.array(values.astype(values.dtype.newbyteorder("=")).ravel())
    for length in reversed(values.shape[1:] if values.size > len(values) else ()):
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def kept_arrays(source: Source, file: h5py.File, arrays: dict[str, ImageArray]) -> dict[str, pa.Array]:
    """With an array for each split, `boxes` stands for `train/boxes` or `train_boxes`, and so on."""
    kept = {}
    for name in source.keep:
        parts = []
        for split, array in arrays.items():
            forms = [f"{split}/{name}", f"{split}_{name}", f"{name}_{split}"] if split else [name]
            found = next((file[form] for form in forms if isinstance(file.get(form), h5py.Dataset)), None)
            if found is not None and found.shape[:1] != (array.count,):
                raise UserError(
                    f"{source.path}, dataset {quoted(found.name)}: its shape is {found.shape}, and there are "
                    f"{array.count:,} pictures; source.keep needs a row for each."
                )
            parts.append(None if found is None else as_kept(_nested(read_array(found)), name, source.path))
        if types := [part.type for part in parts if part is not None]:
            counts = [array.count for array in arrays.values()]
            filled = (pa.nulls(count) if part is None else part for part, count in zip(parts, counts, strict=True))
            kept[name] = pa.concat_arrays([part.cast(types[0]) for part in filled])
    return kept
