"""Finds the arrays of an HDF5 file that hold a picture per row, and the labels that go with them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc, Zstandard and the other filters)
import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.loading.folders.splits import SPLITS, split_word
from feedbench.loading.folders.suffixes import starts_like_an_image
from feedbench.preparing.sources.hdf5_pixels import CHANNELS, stack_axes
from feedbench.preparing.sources.labels import is_named_like_labels, labels_of_array
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user_columns import quoted

# A file with more datasets than this keeps one per image.
_MOST_DATASETS = 200
STACKS = "feedbench_stacks"
"""A file with this attribute has no array that is a single picture."""


@dataclass(frozen=True)
class ImageArray:
    images: str
    labels: str | None
    axes: str
    count: int


def open_file(path: str | Path) -> h5py.File:
    try:
        # Locks fail on some network file systems, and the source is only read.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise UserError(f"{path}: cannot be opened as HDF5 ({one_line(error)}); copy it again.") from None


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())


def _has_a_value_per_row(dataset: h5py.Dataset) -> bool:
    """Labels may have axes of length 1, as in (N, 1, 1, 1)."""
    return bool(dataset.ndim in (1, 2) or (dataset.ndim > 2 and dataset.size == max(dataset.shape)))


def _is_stack(source: Source, dataset: h5py.Dataset) -> bool:
    shape: tuple[int, ...] = tuple(dataset.shape or ())
    if len(shape) == 1 and dataset.dtype.kind == "S" and shape[0] > 1:
        return starts_like_an_image(dataset[0][:12])
    if len(shape) == 1:
        return bool(h5py.check_vlen_dtype(dataset.dtype) == np.uint8)
    if len(shape) < 3 or math.prod(shape[1:]) == 1:
        return False
    if "N" in (axes := (source.axes or "")):
        return len(shape) == len(axes)
    is_one = STACKS not in dataset.file.attrs and (shape[0] in CHANNELS or shape[2] in CHANNELS)
    return len(shape) == 4 or (len(shape) == 3 and not is_one)


def _first_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    found = {}

    def visit(name: str | bytes, node: h5py.HLObject) -> bool | None:
        if isinstance(node, h5py.Dataset) and isinstance(name, str):
            found[name] = node
        return len(found) > _MOST_DATASETS or None

    file.visititems(visit)
    return found


def _named(source: Source, file: h5py.File, role: str) -> str | None:
    name = source.own_columns.get(role)
    if name and not isinstance(file.get(name), h5py.Dataset):
        names = ", ".join(map(quoted, list(_first_datasets(file))[:12]))
        raise UserError(f"{source.path}: no dataset is named {quoted(name)} among {names}; mend source.columns.{role}.")
    return name.strip("/") if name else None


def _refuse_other_arrays(source: Source, datasets: dict[str, h5py.Dataset]) -> None:
    """An array with a row for each label, in a file of fewer datasets, is not itself one picture."""
    counts = {len(each) for name, each in datasets.items() if each.ndim in (1, 2) and is_named_like_labels(name)}
    for name, dataset in datasets.items():
        rows = len(dataset) if dataset.ndim >= 2 and not is_named_like_labels(name) else 0
        if rows > len(datasets) and rows in counts:
            cure = (
                "flattened pictures have no width or height, so save them as (pictures, height, width, channels)"
                if dataset.ndim == 2
                else "if these are the pictures, name them with source={columns: {image: NAME}}"
            )
            raise UserError(f"{source.path}, dataset {quoted(name)}: its shape is {dataset.shape}; {cure}.")


def _labels_of(source: Source, images: str, datasets: dict[str, h5py.Dataset]) -> str | None:
    found = [
        name
        for name, dataset in datasets.items()
        if name != images
        and name not in source.keep
        and _has_a_value_per_row(dataset)
        and split_word(name.lower()) == split_word(images.lower())
        and is_named_like_labels(name)
    ]
    # A list of the classes' names often lies beside the labels.
    shape = datasets[images].shape
    found = [name for name in found if name.rpartition("/")[0] == images.rpartition("/")[0]] or found
    found = (
        [name for name in found if shape[0] in (len(datasets[name]), datasets[name].size)]
        or [name for name in found if shape[-1] not in CHANNELS and shape[-1] == datasets[name].size]
        or [name for name in found if {"label", "labels", "y"}.intersection(_words(name)[-1:])]
    )
    if len(found) > 1:
        raise UserError(
            f"{source.path}: {quoted(found[0])} and {quoted(found[1])} could both be the labels of {quoted(images)}; "
            "name one with source={columns: {label: NAME}}."
        )
    return found[0] if found else None


def _array(source: Source, file: h5py.File, images: str, labels: str | None) -> ImageArray:
    counts = {*file[labels].shape[:1], file[labels].size} if labels else set()
    axes = stack_axes(source, file[images], counts)
    return ImageArray(images, labels, axes, file[images].shape[axes.index("N")])


def image_arrays(source: Source, file: h5py.File) -> dict[str, ImageArray]:
    """The array of each split, or of "" if there are no splits. Empty for a file with a dataset per image."""
    datasets, images, labels = _first_datasets(file), _named(source, file, "image"), _named(source, file, "label")
    if images and not file[images].shape:
        raise UserError(f"{source.path}: {quoted(images)} is not an array of pictures; mend source.columns.image.")
    if images:
        datasets[images] = file[images]
    stacks = (
        [images]
        if images
        else [name for name, dataset in datasets.items() if name not in source.keep and _is_stack(source, dataset)]
    )
    many = len(datasets) > _MOST_DATASETS
    if not images and (many or not stacks or len(stacks) < sum(d.ndim == 3 for d in datasets.values()) / 2):
        if labels:
            raise UserError(
                f"{source.path}: {quoted(labels)} labels the rows of an array, and no array of pictures is found; name "
                "one under source.columns.image, or give each picture's dataset an attribute label."
            )
        if not many:
            _refuse_other_arrays(source, datasets)
        return {}
    if len(stacks) == 1:
        return {"": _array(source, file, stacks[0], labels or _labels_of(source, stacks[0], datasets))}
    # A group beside train/ and test/, such as SVHN's extra/, is a split too.
    by_split = {split_word(name.lower()) or name.rpartition("/")[0].replace("/", "_"): name for name in stacks}
    if "" in by_split or len(by_split) < len(stacks) or labels or by_split.keys().isdisjoint(SPLITS):
        raise UserError(
            f"{source.path}: {quoted(stacks[0])} and {quoted(stacks[1])} could both be the pictures; name one with "
            "source={columns: {image: NAME}}."
        )
    ordered = [(split, by_split[split]) for split in dict.fromkeys([*SPLITS, *by_split]) if split in by_split]
    return {split: _array(source, file, name, _labels_of(source, name, datasets)) for split, name in ordered}


def read_array(dataset: h5py.Dataset) -> np.ndarray:
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    return np.asarray((dataset.asstr("utf-8", "replace") if is_text else dataset)[()])


def read_labels(source: Source, file: h5py.File, array: ImageArray) -> np.ndarray:
    """Without labels, every value is missing."""
    if array.labels is None:
        return np.full(array.count, None)
    place = f"{source.path}, dataset {quoted(array.labels)}"
    return labels_of_array(read_array(file[array.labels]), array.count, place)


def label_candidates(file: h5py.File, array: ImageArray) -> list[str]:
    return [name for name, dataset in _first_datasets(file).items() if dataset.size == array.count > 1]


def row_arrays(path: Path) -> dict[str, np.ndarray]:
    """Those that could be labels, in a file of their own."""
    with open_file(path) as file:
        return {name: read_array(each) for name, each in _first_datasets(file).items() if _has_a_value_per_row(each)}
