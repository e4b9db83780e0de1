"""An HDF5 file as a source: a dataset per image, which `path` names, or arrays.

The locator of an array's picture is its row, followed by the array's axes where their order is unusual.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from feedbench.buckets import Location
from feedbench.errors import UserError, one_line
from feedbench.loading.folders.layout import find_layout, level_doubts
from feedbench.loading.folders.numbering import LABEL_NAMES
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.folders.splits import role_of
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.container import refuse_if_changed, stamp_of
from feedbench.preparing.sources.hdf5_arrays import ImageArray, image_arrays, label_candidates, open_file, read_labels
from feedbench.preparing.sources.hdf5_columns import kept_arrays, row_splits
from feedbench.preparing.sources.hdf5_pixels import as_picture, picture_axes, usual_axes
from feedbench.preparing.sources.kept import as_kept
from feedbench.preparing.sources.labels import class_names, entries_by_row, no_labels, number_classes
from feedbench.preparing.sources.protocol import (
    COLUMNS,
    MAX_FILE_BYTES,
    Beside,
    Entry,
    Listing,
    Read,
    Source,
    format_of,
)
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

# No image file is shorter, and a label or a name seldom longer.
_SHORTEST_FILE_BYTES = 26


def recognises(path: Location) -> bool:
    return isinstance(path, Path) and path.is_file() and format_of(path) == "hdf5"


def file_of(source: Source) -> Path:
    """Arrays in other kinds of file are read from a copy."""
    return Path(source.copy, "arrays.h5") if source.kind == "arrays" else Path(source.path)


def _files_beside(source: Source) -> Beside | None:
    """Those of the same kind and split, of which one may hold the labels."""
    if not (path := Path(source.path)).is_file():
        return None
    names = [each.name for each in path.parent.glob(f"*{path.suffix}") if each != path and each.is_file()]
    alike = [
        name for name in names if role_of(name.replace("t10k", "test")) == role_of(path.name.replace("t10k", "test"))
    ]
    return Beside(alike, partial(storage.head_of, path.parent), str(path.parent))


def list_entries(source: Source) -> Listing:
    with open_file(file_of(source)) as file:
        try:
            arrays = image_arrays(source, file)
            return _list_arrays(source, file, arrays) if arrays else _list_datasets(source, file)
        except (OSError, RuntimeError, KeyError) as error:
            raise UserError(f"{source.path}: the HDF5 file is damaged ({one_line(error)}); copy it again.") from None


def _row_bytes(dataset: h5py.Dataset, rows: int, all_rows: int) -> int:
    if not dataset.dtype.hasobject:
        return int(dataset.nbytes // rows)
    # HDF5 tells the length of such a row only by reading it, so the file's size is shared out.
    return int(dataset.file.id.get_filesize() // all_rows)


def _list_arrays(source: Source, file: h5py.File, arrays: dict[str, ImageArray]) -> Listing:
    refuse_too_many(source.path, total := sum(array.count for array in arrays.values()))
    arrays = {split: array for split, array in arrays.items() if array.count}
    if not arrays:
        return Listing(pd.DataFrame(), [])
    labels = np.concatenate([read_labels(source, file, array) for array in arrays.values()])
    origins = [quoted(array.labels) for array in arrays.values() if array.labels]
    class_ids, classes = number_classes(source, labels if origins else None, len(labels))
    parts, stamp = [], stamp_of(source)
    for split, array in arrays.items():
        dataset, (own, class_ids) = file[array.images], np.split(class_ids, [array.count])
        part = entries_by_row(own, classes, _row_bytes(dataset, array.count, total), stamp, split)
        parts.append(
            part if array.axes == usual_axes(dataset) else part.assign(locator=part["locator"] + f" {array.axes}")
        )
    entries = pd.concat(parts, ignore_index=True)
    splits, warnings = row_splits(source, file, arrays[""]) if "" in arrays else (None, [])
    first = next(iter(arrays.values()))
    candidates = label_candidates(file, first) if len(arrays) == 1 else []
    doubts = [] if origins else no_labels(source, source.path, f"array for {quoted(first.images)}", candidates)
    entries = entries if splits is None else entries.assign(split=splits)
    origin, kept = f"the array {' and '.join(origins)}" if origins else "", kept_arrays(source, file, arrays)
    return Listing(
        entries,
        classes,
        warnings,
        has_paths=False,
        labels_from=origin,
        doubts=doubts,
        kept=kept,
        beside=None if origins else _files_beside(source),
    )


def _is_picture(dataset: h5py.Dataset) -> bool:
    """Pixels, or an image file's bytes as a vector or as one opaque value."""
    if dataset.shape is None or dataset.ndim > 3:
        return False
    if dataset.ndim >= 2:
        return bool(dataset.dtype.kind in "biuf")
    opaque = dataset.size == 1 and dataset.dtype.kind in "SV" and dataset.nbytes >= _SHORTEST_FILE_BYTES
    return bool(opaque or (dataset.ndim == 1 and dataset.dtype == np.uint8))


def _as_label(stored: object) -> object:
    value = np.asarray(stored)
    label = value.item() if value.size == 1 else None
    return label.decode("utf-8", "replace") if isinstance(label, bytes) else label


def _list_datasets(source: Source, file: h5py.File) -> Listing:
    pictures, others, warnings = list[tuple[str, int, object]](), list[str](), list[str]()
    of_groups: dict[str, object] = {}
    split_key = source.own_columns.get("split", "split")
    attributes: dict[str, list[object]] = {name: [] for name in (split_key, *source.keep)}

    def visit(name: str) -> None:
        node = file.get(name)
        # The stores keep each picture under its path, so a path must not lead upwards.
        usable = isinstance(name, str) and "/../" not in f"/{name}/" and isinstance(node, h5py.Dataset)
        group, _, own = str(name).rpartition("/")
        holds_labels = usable and own.lower() in LABEL_NAMES and (node.ndim < 2 or not group)
        if holds_labels and node.size == 1 and group:
            of_groups[group] = _as_label(node[()])
        elif usable and not holds_labels and _is_picture(node):
            pictures.append((name, node.nbytes, _as_label(node.attrs.get("label"))))
            refuse_too_many(source.path, len(pictures))
            for key, values in attributes.items():
                value = node.attrs.get(key)
                values.append(np.asarray(value).tolist() if np.ndim(value) else _as_label(value))
        elif not isinstance(node, h5py.Group):
            others.append(str(name))

    file.visit_links(visit)
    if not pictures:
        return Listing(pd.DataFrame(), [])
    paths, sizes = [path for path, _, _ in pictures], [size for _, size, _ in pictures]
    labels = [of_groups.get(path.rpartition("/")[0]) if label is None else label for path, _, label in pictures]
    by_group: dict[str, list[str]] = {}
    for group, _, own in (path.rpartition("/") for path in paths):
        by_group.setdefault(group, []).append(own)
    layout = find_layout(source, by_group)
    places, names = (
        [layout.places.get(path.rpartition("/")[0], (-1, "")) for path in paths],
        [*layout.splits.values(), ""],
    )
    splits, groups = [names[split] for split, _ in places], [group for _, group in places]
    if not any(splits) and any(own is not None for own in attributes[split_key]):
        splits = ["unsplit" if own is None else str(own).lower() for own in attributes[split_key]]
    warnings += layout.warnings
    # Groups are no classes if there is only one, or one for each picture.
    no_classes = len(set(groups)) == 1 or len(set(zip(splits, groups, strict=True))) == len(paths)
    labelled = (no_classes or bool(of_groups)) and any(label is not None for label in labels)
    if labelled or not any(groups):
        class_ids, classes = number_classes(source, np.array(labels, object) if labelled else None, len(paths))
    else:
        class_ids, classes = number_classes(source, pd.Series(groups), len(paths), "sorted")
    doubts = [] if labelled else level_doubts(source, layout)
    if no_classes and not labelled and len(paths) > 1:
        doubts.append(
            f"{source.path} has {counted(len(classes), 'class', 'classes')} for {counted(len(paths), 'picture')}. "
            "Labels come from a group for each class, or from an attribute label."
        )
    left_out = [f"{counted(len(others), 'dataset')} of no picture, such as {others[0]}"] if others else []
    warnings += [f"Left out of {source.path}: {text}." for text in left_out]
    columns = (paths, class_names(class_ids, classes), class_ids, splits, "", sizes, stamp_of(source))
    found = [name for name in source.keep if any(value is not None for value in attributes[name])]
    listing = Listing(pd.DataFrame(dict(zip(COLUMNS, columns, strict=True))), classes, warnings, left_out=left_out)
    return replace(
        listing,
        labels_from="each picture's label" if labelled else "the names of the groups" if any(groups) else "",
        doubts=doubts,
        kept={name: as_kept(attributes[name], name, source.path) for name in found},
        has_class_names=not labelled,
        applied=("class_depth",),
    )


class Pictures:
    """Those of an open file."""

    def __init__(self, source: Source, file: h5py.File) -> None:
        self._source, self._file = source, file
        self._arrays = {split: (file[each.images], each.axes) for split, each in image_arrays(source, file).items()}

    def read(self, entry: Entry) -> bytes | np.ndarray:
        if entry.locator:
            # The entry's split may have been renamed, but its made-up path still starts with the array's.
            dataset, axes = self._arrays.get("") or self._arrays[entry.path.partition("/")[0]]
            at = axes.index("N")
            row, shape = (
                (*[slice(None)] * at, int(entry.locator.split()[0])),
                dataset.shape[:at] + dataset.shape[at + 1 :],
            )
        else:
            dataset = self._file[entry.path]
            row, shape, axes = (), dataset.shape, picture_axes(self._source, dataset)
        if entry.size > MAX_FILE_BYTES or (len(shape) > 1 and math.prod(sorted(shape)[-2:]) > self._source.max_pixels):
            raise BrokenImageError(f"its shape {shape} is past 1 GiB or the limit of source.max_pixels")
        return as_picture(self._source, dataset[row], axes.replace("N", ""))


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    def read(entry: Entry) -> bytes | np.ndarray:
        refuse_if_changed(source, entry, stamp)
        try:
            return pictures.read(entry)
        except OSError as error:
            raise BrokenImageError(f"HDF5 cannot read it: {one_line(error)}") from None

    stamp = stamp_of(source)
    with open_file(file_of(source)) as file:
        pictures = Pictures(source, file)
        yield read
