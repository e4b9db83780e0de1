"""Class numbers, and listings, for the sources that keep labels as values and not as folders."""

from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.datasets.sources import UNLABELLED, Source

LABEL_NAMES = ("label", "labels", "class", "class_name", "class_id", "category", "target", "targets", "y")
MAX_CLASS_NUMBER = 1_000_000


def number_classes(source: Source, labels: np.ndarray | pd.Series | None, count: int) -> tuple[np.ndarray, list[str]]:
    """Each sample's class number, and the names of the classes.

    Whole numbers stay the numbers that they are, and a negative one is no label. Anything else is a name, and names
    are numbered in sorted order, as by ImageFolder. Without labels there is one class, named after the source.
    """
    if labels is None:
        return np.zeros(count, np.int64), [Path(source.path).stem]
    codes, values = pd.factorize(labels, use_na_sentinel=False)
    names = pd.Series(["" if pd.isna(value) else str(value) for value in values], dtype=str)
    if names.str.fullmatch(r"(-?(0|[1-9][0-9]{0,8})(\.0+)?)?").all() and (names != "").any():
        numbers = np.array([max(int(float(name)), UNLABELLED) if name else UNLABELLED for name in names], np.int64)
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
