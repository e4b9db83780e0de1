"""Compares an export's classes with those of the one before it, on which a model may have been trained."""

import glob
import json
from contextlib import suppress
from pathlib import Path

from feedbench.buckets import Url
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import DESCRIPTION
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

_SHOWN_CLASSES = 6


def _finished_at(folder: Path | Url, local: Path) -> float:
    """An export in a bucket goes by the folder that stands for it here, if there is one."""
    stand_ins = [folder / DESCRIPTION] if isinstance(folder, Path) else local.glob(f"{glob.escape(folder.name)}-*")
    return max((each.stat().st_mtime for each in stand_ins), default=0)


def _numbering(classes: list[str], start: int) -> str:
    shown = [f"{number} is {quoted(name)}" for number, name in enumerate(classes)][start : start + _SHOWN_CLASSES]
    return ", ".join(["…"] * bool(start) + shown + ["…"] * (start + _SHOWN_CLASSES < len(classes)))


def shifted_labels(parent: Path | Url, local: Path, name: str, classes: list[str]) -> str:
    """A warning with both numberings if a number means another class than in the latest export of this name, or ""."""
    starts = tuple(f"{name}-{store}-" for store in STORES)
    named = [each for each in parent.glob(f"{glob.escape(name)}-*") if each.name.startswith(starts)]
    if not (finished := [each for each in named if (each / DESCRIPTION).exists()]):
        return ""
    latest, before = max(finished, key=lambda each: _finished_at(each, local)), list[str]()
    with suppress(ValueError, KeyError, TypeError):  # A damaged export is no reason to stop this one.
        before = list(json.loads((latest / DESCRIPTION).read_bytes())["classes"])
    if not (moved := [number for number, (old, new) in enumerate(zip(before, classes, strict=False)) if old != new]):
        return ""
    start = max(moved[0] - 1, 0)
    return (
        f"The labels have shifted against the earlier export {latest}, in {counted(len(moved), 'number')}. There, "
        f"{_numbering(before, start)}. Here, {_numbering(classes, start)}. Before you use a model from the one with "
        "the other, map its outputs by the names in `loader.classes`."
    )
