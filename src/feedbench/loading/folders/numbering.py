"""The numbers that classes get."""

import re
from collections.abc import Sequence

import numpy as np

UNLABELLED = -1
MAX_CLASS_NUMBER = 1_000_000
LABEL_NAMES = ("label", "labels", "class", "class_name", "class_id", "category", "target", "targets", "y")
SIGNS = ("-1", "1")
"""The classes of labels that are all -1 or 1, which mean no and yes."""
# 3, 3.0, 3,0 or NumPy's 3.00e+00. With a leading zero it is a name, as it is for a folder.
_NUMBER = re.compile(r"-?((0|[1-9][0-9]{0,8})(\.0+|,00?)?|[0-9](\.[0-9]+)?[eE]\+0?[0-8])")


def class_number(name: str) -> int | None:
    """None for a name that is no whole number."""
    if not _NUMBER.fullmatch(name):
        return None
    number = float(name.replace(",", "."))
    return max(int(number), UNLABELLED) if number.is_integer() else None


def number_names(
    names: Sequence[str], numbering: str | None, default: str, missing: Sequence[str] = ("",)
) -> tuple[np.ndarray, list[str]]:
    """The class number of each distinct name, and the classes. `numbering` is the user's, if any.

    Among whole numbers, a negative one or one of `missing` is no label. Anything else is a name, and names are
    numbered in sorted order, as by ImageFolder.
    """
    absent = np.array([name.lower() in missing for name in names], bool)
    given = [class_number(name) for name, skipped in zip(names, absent, strict=True) if not skipped]
    if given and None not in given and (numbering or default) != "sorted":
        numbers = np.full(len(names), UNLABELLED, np.int64)
        numbers[~absent] = np.array(given)
        if set(given) == {-1, 1} and numbering != "written":
            return np.where(absent, UNLABELLED, numbers > 0), list(SIGNS)
        if (numbering or default) == "dense":
            present = np.unique(numbers[numbers >= 0])
            return np.where(numbers >= 0, present.searchsorted(numbers), UNLABELLED), list(map(str, present))
        if numbers.max() < MAX_CLASS_NUMBER:
            return numbers, [str(number) for number in range(numbers.max() + 1)]
    classes = sorted(set(names) - {""})
    places = {name: number for number, name in enumerate(classes)}
    return np.array([places.get(name, UNLABELLED) for name in names], np.int64), classes
