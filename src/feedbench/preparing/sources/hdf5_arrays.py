"""Finds the arrays of an HDF5 file that hold a picture per row, and the labels that go with them."""

import re
from dataclasses import dataclass

import h5py
import numpy as np

from feedbench.errors import UserError
from feedbench.preparing.sources.config import SPLITS
from feedbench.preparing.sources.labels import LABEL_NAMES
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user_columns import quoted

CHANNELS = (1, 3, 4)
# A file with more datasets than this keeps one per image.
_MOST_DATASETS = 200
_LABEL_WORDS = {*LABEL_NAMES, "classes", "output", "meta"}


@dataclass(frozen=True)
class ImageArray:
    images: str
    labels: str | None


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())


def _split_of(name: str) -> str:
    return next((word for word in _words(name) if word in SPLITS), "")


def _is_stack(dataset: h5py.Dataset) -> bool:
    shape: tuple[int, ...] = tuple(dataset.shape or ())
    if len(shape) == 1:
        return bool(h5py.check_vlen_dtype(dataset.dtype) == np.uint8)
    return len(shape) == 4 or (len(shape) == 3 and shape[0] not in CHANNELS and shape[2] not in CHANNELS)


def _first_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    found = {}

    def visit(name: str | bytes, node: h5py.HLObject) -> bool | None:
        if isinstance(node, h5py.Dataset) and isinstance(name, str):
            found[name] = node
        return len(found) > _MOST_DATASETS or None

    file.visititems(visit)
    return found


def _named(source: Source, file: h5py.File, role: str) -> str | None:
    name = source.options.get("columns", {}).get(role)
    if name and not isinstance(file.get(name), h5py.Dataset):
        names = ", ".join(map(quoted, list(_first_datasets(file))[:12]))
        raise UserError(f"{source.path}: no dataset is named {quoted(name)} among {names}; mend source.columns.{role}.")
    return name.strip("/") if name else None


def _is_named_like_labels(name: str) -> bool:
    return bool(_LABEL_WORDS.intersection(_words(name.rpartition("/")[2])))


def _refuse_other_arrays(source: Source, datasets: dict[str, h5py.Dataset]) -> None:
    """An array with a row for each label, in a file of fewer datasets, is not itself one picture."""
    counts = {len(each) for name, each in datasets.items() if each.ndim in (1, 2) and _is_named_like_labels(name)}
    for name, dataset in datasets.items():
        rows = len(dataset) if dataset.ndim >= 2 and not _is_named_like_labels(name) else 0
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
        and dataset.ndim in (1, 2)
        and _split_of(name) == _split_of(images)
        and _is_named_like_labels(name)
    ]
    # A list of the classes' names often lies beside the labels.
    found = [name for name in found if len(datasets[name]) == len(datasets[images])] or [
        name for name in found if {"label", "labels", "y"}.intersection(_words(name)[-1:])
    ]
    if len(found) > 1:
        raise UserError(
            f"{source.path}: {quoted(found[0])} and {quoted(found[1])} could both be the labels of {quoted(images)}; "
            "name one with source={columns: {label: NAME}}."
        )
    return found[0] if found else None


def image_arrays(source: Source, file: h5py.File) -> dict[str, ImageArray]:
    """The array of each split, or of "" if there are no splits. Empty for a file with a dataset per image."""
    datasets, images, labels = _first_datasets(file), _named(source, file, "image"), _named(source, file, "label")
    if images and not file[images].shape:
        raise UserError(f"{source.path}: {quoted(images)} is not an array of pictures; mend source.columns.image.")
    if images:
        datasets[images] = file[images]
    stacks = [images] if images else [name for name, dataset in datasets.items() if _is_stack(dataset)]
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
        return {"": ImageArray(stacks[0], labels or _labels_of(source, stacks[0], datasets))}
    by_split = {_split_of(name): name for name in stacks}
    if "" in by_split or len(by_split) < len(stacks) or labels:
        raise UserError(
            f"{source.path}: {quoted(stacks[0])} and {quoted(stacks[1])} could both be the pictures; name one with "
            "source={columns: {image: NAME}}."
        )
    ordered = [(split, by_split[split]) for split in SPLITS if split in by_split]
    return {split: ImageArray(name, _labels_of(source, name, datasets)) for split, name in ordered}


def read_labels(source: Source, file: h5py.File, array: ImageArray) -> np.ndarray:
    """Numbers or names, from a vector, a column or one-hot rows. Without labels, every value is missing."""
    count = len(file[array.images])
    if array.labels is None:
        return np.full(count, None)
    dataset, place = file[array.labels], f"{source.path}, dataset {quoted(array.labels)}"
    if dataset.ndim not in (1, 2) or len(dataset) != count:
        raise UserError(f"{place}: its shape is {dataset.shape}, and there are {count:,} pictures; expected one each.")
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if not is_text and dataset.dtype.kind not in "biuf":
        raise UserError(f"{place}: it holds {dataset.dtype}; expected class numbers or names.")
    values = (dataset.asstr("utf-8", "replace") if is_text else dataset)[()].reshape(count, -1)
    if values.shape[1] > 1:
        if is_text or not (((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1)).all():
            raise UserError(f"{place}: a row holds {values.shape[1]} values that are not one-hot; expected one label.")
        return values.argmax(axis=1)
    if not is_text and (fractions := values[:, 0] % 1 != 0).any():
        raise UserError(f"{place}, row {fractions.argmax()}: {values[fractions][0, 0]} is not a class number.")
    return values[:, 0] if is_text else values[:, 0].astype(np.int64)
