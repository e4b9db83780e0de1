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


def open_files(
    paths: Iterable[str | os.PathLike[str]],
    labels: Iterable[Any] | None = None,
    *,
    transform: Transform | None = None,
    fields: Sequence[str] | None = None,
) -> PictureDataset:
    """Opens picture files where they lie, for `open_loader` or a stock DataLoader. A file's row is its `index`."""
    if isinstance(paths, str | os.PathLike):
        raise UserError(f"open_files takes a list of paths; to read the folder {paths}, use open_dataset.")
    names = _values(paths)
    for row, name in enumerate(names):
        if not isinstance(name, str | os.PathLike) or not name:
            raise UserError(f"open_files: row {row:,} of paths is {name!r}; expected the path of a picture.")
        names[row] = os.fspath(name)
    if not names:
        raise UserError("open_files: paths is empty.")
    if is_url(names[0]):
        raise UserError(
            "open_files reads only from a disk. Export a table of URLs: feedbench run export --config images=TABLE"
        )
    names = [os.path.expanduser(name) if name[0] == "~" else name for name in names]  # noqa: PTH111
    numbers, classes = (np.zeros(len(names), np.int64), ["files"]) if labels is None else _numbered(_values(labels))
    if len(numbers) != len(names):
        raise UserError(f"open_files: there are {len(names):,} paths, but {len(numbers):,} labels.")
    if not any(Path(name).exists() for name in names[:: len(names) // 8 + 1]):
        raise UserError(f"open_files: {names[0]} is not found from {Path.cwd()}; give the paths with their folder.")
    files = Files(Path.cwd(), names, numbers, classes)
    return PictureDataset(Selection(files, len(files)), transform, None if fields is None else Fields(files, fields))
