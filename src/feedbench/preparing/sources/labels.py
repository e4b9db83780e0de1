"""Class numbers, and listings, for the sources that keep labels as values and not as folders."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.preparing.sources.protocol import UNLABELLED, Source
from feedbench.tables.user_values import MISSING

LABEL_NAMES = ("label", "labels", "class", "class_name", "class_id", "category", "target", "targets", "y")
MAX_CLASS_NUMBER = 1_000_000
# 3, 3.0, 3,0 or NumPy's 3.00e+00. With a leading zero it is a name, as it is for a folder.
_NUMBER = re.compile(r"-?((0|[1-9][0-9]{0,8})(\.0+|,00?)?|[0-9](\.[0-9]+)?[eE]\+0?[0-8])")


def class_number(name: str) -> int | None:
    """None for a name that is no whole number."""
    if not _NUMBER.fullmatch(name):
        return None
    number = float(name.replace(",", "."))
    return max(int(number), UNLABELLED) if number.is_integer() else None


def number_classes(source: Source, labels: np.ndarray | pd.Series | None, count: int) -> tuple[np.ndarray, list[str]]:
    """Each sample's class number, and the names of the classes.

    Whole numbers stay the numbers that they are, and among them a negative one or NA is no label. Anything else is a
    name, and names are numbered in sorted order, as by ImageFolder. Without labels there is one class, named after the
    source.
    """
    if labels is None:
        return np.zeros(count, np.int64), [Path(source.path).stem]
    codes, values = pd.factorize(labels, use_na_sentinel=False)
    names = pd.Series(["" if pd.isna(value) else str(value) for value in values], dtype=str)
    missing = names.str.lower().isin(MISSING).to_numpy()
    given = [class_number(name) for name in names[~missing]]
    if given and None not in given:
        numbers = np.full(len(names), UNLABELLED, np.int64)
        numbers[~missing] = np.array(given)
        if numbers.max() < MAX_CLASS_NUMBER:
            return numbers[codes], [str(number) for number in range(numbers.max() + 1)]
    classes = sorted(set(names) - {""})
    return pd.Index(classes, dtype=str).get_indexer(pd.Index(names))[codes].astype(np.int64), classes


def class_names(class_ids: np.ndarray, classes: list[str]) -> pd.Index:
    """An unlabelled sample gets ""."""
    return pd.Index([*classes, ""], dtype=str)[class_ids]


def entries_by_row(
    class_ids: np.ndarray, classes: list[str], sizes: np.ndarray | int, stamp: int, split: str = ""
) -> pd.DataFrame:
    """The entries of an array. Their made-up paths, such as 007/00001234, sort by class number and then by row."""
    digits, top = len(str(len(classes) - 1)), f"{split}/" if split else ""
    folders = [*(f"{top}{number:0{digits}d}/" for number in range(len(classes))), f"{top}unlabelled/"]
    rows = pd.Series(np.arange(len(class_ids))).astype(str)
    return pd.DataFrame(
        {
            "path": pd.Series(pd.Index(folders)[class_ids]) + rows.str.pad(8, fillchar="0"),
            "label": class_names(class_ids, classes),
            "class_id": class_ids,
            "split": split,
            "locator": rows,
            "size": sizes,
            "mtime_ns": stamp,
        }
    )
