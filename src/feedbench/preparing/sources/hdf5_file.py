"""An HDF5 file as a source: a dataset per image, which `path` names, or arrays, whose row is the locator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc, Zstandard and the other filters)
import numpy as np
import pandas as pd

from feedbench.errors import UserError, one_line
from feedbench.preparing.sources.container import refuse_if_changed, stamp_of
from feedbench.preparing.sources.folder import MAX_FILE_BYTES, find_splits
from feedbench.preparing.sources.hdf5_arrays import CHANNELS, ImageArray, image_arrays, read_labels
from feedbench.preparing.sources.labels import LABEL_NAMES, class_names, entries_by_row, number_classes
from feedbench.preparing.sources.protocol import BrokenImageError, Entry, Listing, Read, Source, refuse_too_many
from feedbench.units import counted

# No image file is shorter, and a label or a name seldom longer.
_SHORTEST_FILE_BYTES = 26


def open_file(source: Source) -> h5py.File:
    try:
        # Locks fail on some network file systems, and the source is only read.
        return h5py.File(source.path, "r", locking=False)
    except OSError as error:
        raise UserError(f"{source.path}: cannot be opened as HDF5 ({one_line(error)}); copy it again.") from None


def list_entries(source: Source) -> Listing:
    with open_file(source) as file:
        try:
            arrays = image_arrays(source, file)
            return _list_arrays(source, file, arrays) if arrays else _list_datasets(source, file)
        except (OSError, RuntimeError, KeyError) as error:
            raise UserError(f"{source.path}: the HDF5 file is damaged ({one_line(error)}); copy it again.") from None


def _row_bytes(dataset: h5py.Dataset, all_rows: int) -> int:
    if not dataset.dtype.hasobject:
        return int(dataset.dtype.itemsize * math.prod(dataset.shape[1:]))
    # HDF5 tells the length of such a row only by reading it, so the file's size is shared out.
    return int(dataset.file.id.get_filesize() // all_rows)


def _list_arrays(source: Source, file: h5py.File, arrays: dict[str, ImageArray]) -> Listing:
    counts = [len(file[array.images]) for array in arrays.values()]
    refuse_too_many(source, sum(counts))
    arrays = {split: array for (split, array), count in zip(arrays.items(), counts, strict=True) if count}
    if not arrays:
        return Listing(pd.DataFrame(), [])
    labels = np.concatenate([read_labels(source, file, array) for array in arrays.values()])
    labelled = any(array.labels for array in arrays.values())
    class_ids, classes = number_classes(source, labels if labelled else None, len(labels))
    parts, stamp = [], stamp_of(source)
    for split, array in arrays.items():
        own, class_ids = np.split(class_ids, [len(file[array.images])])
        parts.append(entries_by_row(own, classes, _row_bytes(file[array.images], sum(counts)), stamp, split))
    warnings = [
        f"{source.path} has no labels for the array {array.images}; see source.columns."
        for array in arrays.values()
        if not array.labels
    ]
    return Listing(pd.concat(parts, ignore_index=True), classes, warnings, has_paths=False)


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
            refuse_too_many(source, len(pictures))
        elif not isinstance(node, h5py.Group):
            others.append(str(name))

    file.visit_links(visit)
    if not pictures:
        return Listing(pd.DataFrame(), [])
    paths, sizes = [path for path, _, _ in pictures], [size for _, size, _ in pictures]
    labels = [of_groups.get(path.rpartition("/")[0]) if label is None else label for path, _, label in pictures]
    splits, groups = _places(paths, warnings)
    # Groups are no classes if there is only one, or one for each picture.
    no_classes = len(set(groups)) == 1 or len(set(zip(splits, groups, strict=True))) == len(paths)
    labelled = (no_classes or bool(of_groups)) and any(label is not None for label in labels)
    if labelled or not any(groups):
        class_ids, classes = number_classes(source, np.array(labels, object) if labelled else None, len(paths))
    else:
        classes = sorted(set(groups) - {""})
        class_ids = pd.Index(classes).get_indexer(pd.Index(groups)).astype(np.int64)
    if no_classes and not labelled and len(paths) > 1:
        warnings.append(
            f"{source.path} has {counted(len(classes), 'class', 'classes')} for {counted(len(paths), 'picture')}. "
            "Labels come from a group for each class, or from an attribute label."
        )
    if others:
        warnings.append(
            f"Left out of {source.path}: {counted(len(others), 'dataset')} of no picture, such as {others[0]}."
        )
    columns = (paths, class_names(class_ids, classes), class_ids, splits, "", sizes, stamp_of(source))
    return Listing(pd.DataFrame(dict(zip(Entry._fields, columns, strict=True))), classes, warnings)


def _places(paths: list[str], warnings: list[str]) -> tuple[list[str], list[str]]:
    """Each picture's split and class, from its groups as from folders. Groups that wrap all others do not count."""
    folders = {path: path.split("/") for path in {path.rpartition("/")[0] for path in paths}}
    while True:
        splits = find_splits({"/".join(parts) for parts in folders.values()}, warnings)
        if splits != [""] or len({parts[0] for parts in folders.values()}) > 1 or min(map(len, folders.values())) < 2:
            break
        folders = {folder: parts[1:] for folder, parts in folders.items()}
    places = {
        folder: (parts[0], [*parts, ""][1]) if parts[0] in splits else ("", parts[0])
        for folder, parts in folders.items()
    }
    found = [places[path.rpartition("/")[0]] for path in paths]
    return [split for split, _ in found], [label for _, label in found]


def as_picture(stored: np.ndarray | np.generic | bytes) -> bytes | np.ndarray:
    """What h5py read for one sample, as an image file's bytes or as pixels with the channels last."""
    values = np.asarray(stored)
    if values.ndim < 2:
        return values.tobytes()
    if values.ndim == 3 and values.shape[0] in CHANNELS and values.shape[2] not in CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.dtype.kind in "iuf" and values.dtype not in (np.uint8, np.uint16) and values.size:
        # Eight-bit values that were saved in a wider type. Floats up to 1 are shares of white.
        low, high = values.min(), values.max()
        if low >= 0 and high <= 255 and (values.dtype.kind != "f" or (high > 1 and not (values % 1).any())):
            return values.astype(np.uint8)
    return values


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    def read(entry: Entry) -> bytes | np.ndarray:
        refuse_if_changed(source, entry, stamp)
        try:
            dataset = stacks[entry.split] if entry.locator else file[entry.path]
            shape = dataset.shape[1:] if entry.locator else dataset.shape
            if entry.size > MAX_FILE_BYTES or (len(shape) > 1 and math.prod(sorted(shape)[-2:]) > source.max_pixels):
                raise BrokenImageError(f"its shape {shape} is past 1 GiB or the limit of source.max_pixels")
            return as_picture(dataset[int(entry.locator) if entry.locator else ()])
        except OSError as error:
            raise BrokenImageError(f"HDF5 cannot read it: {one_line(error)}") from None

    stamp = stamp_of(source)
    with open_file(source) as file:
        stacks = {split: file[array.images] for split, array in image_arrays(source, file).items()}
        yield read
