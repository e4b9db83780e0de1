"""Class numbers, and listings, for the sources that keep labels as values and not as folders."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.loading.folders.numbering import LABEL_NAMES, UNLABELLED, number_names
from feedbench.loading.folders.rules import setting
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.tables.user_values import MISSING

_LABEL_WORDS = {*LABEL_NAMES, "classes", "output", "meta"}


def label_names(source: Source) -> tuple[str, ...]:
    """What the label may be called, best first. A column of `source.keep` is the label only if the user says so."""
    if "label" in source.own_columns:
        return (source.own_columns["label"],)
    kept = set(map(plain_name, source.keep))
    return tuple(name for name in LABEL_NAMES if plain_name(name) not in kept)


def is_named_like_labels(name: str) -> bool:
    """For an array, whose name may also tell its split."""
    return bool(_LABEL_WORDS.intersection(re.findall(r"[a-z]+", name.rpartition("/")[2].lower())))


def no_labels(source: Source, place: object, holder: str, candidates: Sequence[str] = ()) -> list[str]:
    """The doubt about a source without labels, which the user may well want with `source.keep` or without classes."""
    if source.keep or source.masks or source.boxes or source.class_depth == 0:
        return []
    cure = "If another file holds the labels, give it as source.labels."
    if candidates:
        cure = (
            f"If {' or '.join(map(quoted, candidates[:8]))} holds the labels, name it as source.columns.label: "
            f"{setting(columns=source.columns | {'label': candidates[0]})}. source.keep delivers other values."
        )
    return [f"{place} has no label {holder}, so all images are one class. {cure}"]


def number_classes(
    source: Source, labels: np.ndarray | pd.Series | None, count: int, numbering: str = "written"
) -> tuple[np.ndarray, list[str]]:
    """Each sample's class number, and the classes. Without labels there is one, named after the source."""
    if labels is None:
        return np.zeros(count, np.int64), [Path(source.path).stem]
    codes, values = pd.factorize(labels, use_na_sentinel=False)
    names = ["" if pd.isna(value) else str(value) for value in values]
    numbers, classes = number_names(names, source.numbering, numbering, MISSING)
    return numbers[codes], classes


def named_classes(
    source: Source, labels: pd.Series | None, count: int, names: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    """For a source that may record the names of its class numbers."""
    if labels is None or not names:
        return number_classes(source, labels, count)
    numbers = pd.to_numeric(labels.replace("", None), errors="coerce").fillna(UNLABELLED).clip(lower=UNLABELLED)
    if numbers.max() >= len(names):
        raise UserError(f"{source.path}: a label is {numbers.max():.0f}, but only {len(names)} classes are named.")
    return numbers.to_numpy(np.int64), names


def separator_of(names: Sequence[str], separators: str = "|;, ") -> str:
    """What joins several labels in these names, or "". The parts must recur, as those of `tench, Tinca` do not."""
    whole = set(names)
    for separator in separators:
        joined = [[part.strip() for part in name.split(separator)] for name in names if separator in name]
        parts = {part for each in joined for part in each}
        of_classes = sum(whole.issuperset(each) for each in joined)
        # Names such as `ace of clubs` have few parts too, but always as many.
        few_parts = len(parts) < len(joined) * (0.5 if separator == " " else 1) and len(set(map(len, joined))) > 1
        if joined and (2 * of_classes > len(joined) or few_parts or (separator == "|" and parts & whole)):
            return separator
    return ""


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


def labels_of_array(values: np.ndarray, count: int, place: str) -> np.ndarray:
    """Numbers or names, from a vector with any axes of length 1, or from one-hot rows."""
    if values.size != count and (values.ndim != 2 or count not in values.shape):
        raise UserError(f"{place}: its shape is {values.shape}, and there are {count:,} pictures; expected one each.")
    is_text = values.dtype.kind in "OSU"
    if not is_text and values.dtype.kind not in "biuf":
        raise UserError(f"{place}: it holds {values.dtype}; expected class numbers or names.")
    values = (values if values.size == count or len(values) == count else values.T).reshape(count, -1)
    keep = "To deliver such values as they are, name them under source.keep"
    if values.shape[1] > 1:
        if is_text or not (((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1)).all():
            raise UserError(f"{place}: a row holds {values.shape[1]} values that are not one-hot. {keep}.")
        return values.argmax(axis=1)
    if not is_text and (fractions := values[:, 0] % 1 != 0).any():
        raise UserError(f"{place}, row {fractions.argmax()}: {values[fractions][0, 0]} is not a class number. {keep}.")
    return values[:, 0].astype(str if is_text else np.int64)
