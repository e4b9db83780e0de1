"""`feedbench.open_files`: a Dataset over the paths and the labels of the user's own table."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.dataset import PictureDataset
from feedbench.loading.fields import Fields
from feedbench.loading.folders.numbering import number_names
from feedbench.loading.recipes.recipe import Transform
from feedbench.loading.samples.files import Files
from feedbench.loading.samples.targets import Boxes, MaskFiles
from feedbench.loading.selection import Selection
from feedbench.urls import is_url

# As pandas and Python spell an empty cell.
_EMPTY = ("None", "nan", "<NA>")


def _values(column: Any) -> list[Any]:
    """Of a list, an array, a tensor, or a column of pandas, Polars or Arrow."""
    method = getattr(column, "tolist", None) or getattr(column, "to_list", None) or getattr(column, "to_pylist", None)
    return list(method() if method else column)


def _name(label: Any) -> str:
    label = label.item() if getattr(label, "shape", None) == () else label
    if isinstance(label, str):
        return label
    if str(label) in _EMPTY:
        return ""
    if not isinstance(label, int | float) or label % 1:
        raise UserError(f"open_files: a label is a whole number or a class's name, not {label!r}.")
    return str(int(label))


def _numbered(labels: list[Any]) -> tuple[np.ndarray, list[str]]:
    """As the audit numbers a table's: whole numbers stay, names are sorted, and an empty one is -1."""
    places: dict[str, int] = {}
    codes = [places.setdefault(name, len(places)) for name in map(_name, labels)]
    numbers, classes = number_names(list(places), None, "written")
    return numbers[codes], classes


def _paths(column: Any, argument: str, what: str) -> list[str]:
    names = _values(column)
    for row, name in enumerate(names):
        if not isinstance(name, str | os.PathLike) or not name:
            raise UserError(f"open_files: row {row:,} of {argument} is {name!r}; expected the path of {what}.")
    return [os.path.expanduser(name) if name[0] == "~" else name for name in map(os.fspath, names)]  # noqa: PTH111


def _boxes(column: Any) -> Boxes:
    corners, labels, counts = [], [], []
    for row, cell in enumerate(_values(column)):
        own = [] if cell is None or isinstance(cell, float) else _values(cell)  # pandas spells an empty cell NaN.
        for box in own:
            try:
                left, top, right, bottom = map(float, (values := _values(box))[:4])
                (label,) = map(_name, values[4:] or [0])
            except (TypeError, ValueError):
                left = top = right = bottom = np.nan
            if not (-np.inf < left <= right < np.inf and -np.inf < top <= bottom < np.inf):
                raise UserError(
                    f"open_files: row {row:,} of boxes has {box!r}; expected left, top, right and bottom in pixels, "
                    "and perhaps a label. Turn a width and a height into right = left + width, and so on."
                )
            corners.append((left, top, right, bottom))
            labels.append(label)
        counts.append(len(own))
    numbers, classes = _numbered(labels) if labels else (np.zeros(0, np.int64), [])
    return Boxes(np.array(corners, np.float32).reshape(-1, 4), numbers, np.array(counts, np.int64), classes)


def open_files(
    paths: Iterable[str | os.PathLike[str]],
    labels: Iterable[Any] | None = None,
    *,
    masks: Iterable[str | os.PathLike[str]] | None = None,
    boxes: Iterable[Any] | None = None,
    transform: Transform | None = None,
    fields: Sequence[str] | None = None,
) -> PictureDataset:
    """Opens picture files where they lie, for `open_loader` or a stock DataLoader. A file's row is its `index`.

    `masks` has the path of each one's mask, and `boxes` its rows of left, top, right, bottom and perhaps a label.
    """
    if isinstance(paths, str | os.PathLike):
        raise UserError(f"open_files takes a list of paths; to read the folder {paths}, use open_dataset.")
    names = _paths(paths, "paths", "a picture")
    if not names:
        raise UserError("open_files: paths is empty.")
    if is_url(names[0]):
        raise UserError(
            "open_files reads only from a disk. Export a table of URLs: feedbench run export --config images=TABLE"
        )
    numbers, classes = (np.zeros(len(names), np.int64), ["files"]) if labels is None else _numbered(_values(labels))
    mask_files = (
        None if masks is None else MaskFiles(np.array(list(map(os.fsencode, _paths(masks, "masks", "a mask")))))
    )
    all_boxes = None if boxes is None else _boxes(boxes)
    others = {
        "labels": numbers,
        "masks": mask_files.paths if mask_files else None,
        "lists of boxes": all_boxes.counts if all_boxes else None,
    }
    for what, each in others.items():
        if each is not None and len(each) != len(names):
            raise UserError(f"open_files: there are {len(names):,} paths, but {len(each):,} {what}.")
    if not any(Path(name).exists() for name in names[:: len(names) // 8 + 1]):
        raise UserError(f"open_files: {names[0]} is not found from {Path.cwd()}; give the paths with their folder.")
    files = Files(Path.cwd(), names, numbers, classes)
    files.mask_files, files.all_boxes = mask_files, all_boxes
    return PictureDataset(Selection(files, len(files)), transform, None if fields is None else Fields(files, fields))
