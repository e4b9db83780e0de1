"""Opens a folder of pictures as Files, with the audit's labels, splits and indices; or says why it must be exported."""

import os
import posixpath
import shlex
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError, nearest
from feedbench.importing import collector_paused
from feedbench.loading.cache import CachePlace
from feedbench.loading.folders.disk import is_clutter, is_results, label_file_in, list_folder
from feedbench.loading.folders.numbering import number_names
from feedbench.loading.folders.rules import Rules, labels_by_pattern
from feedbench.loading.folders.splits import is_training, role_of, training_first
from feedbench.loading.folders.tree import FolderListing, printable
from feedbench.loading.pictures.masks import colours_of
from feedbench.loading.pictures.reading import Reading
from feedbench.loading.samples.files import Files
from feedbench.loading.samples.source_targets import Targets, find_targets
from feedbench.loading.samples.targets import MaskFiles
from feedbench.loading.stores.dataset import DESCRIPTION, LOADER_SETTINGS

_RULES, _READING = [field.name for field in fields(Rules)], ["max_pixels", "range", "alpha"]
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
_CONTAINERS = (
    *_ARCHIVES,
    ".parquet",
    ".parq",
    ".h5",
    ".hdf5",
    ".ffcv",
    ".beton",
    ".arrow",
    ".npz",
    "ubyte",
    "ubyte.gz",
)
# Beside its shards, a published dataset may have a few pictures for its README.
_MOST_PREVIEWS = 9


def _needs_export(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path}: this is not an export, and it cannot be read in place, as {cause}. Export it, and open what this "
        f"prints: feedbench run export --config {shlex.quote(f'images={path}')}"
    )


def _refuse_other_sources(root: Path, listing: FolderListing) -> None:
    ours = [path for path in listing.others if posixpath.basename(path) in (DESCRIPTION, LOADER_SETTINGS)]
    if ours and "/" not in ours[0]:
        raise UserError(f"{root}: no {DESCRIPTION} here; this is not an export, or the export has not finished.")
    if ours or is_results(root) or is_results(root.parent):
        inner = root / (posixpath.dirname(ours[0]) if ours else "export" if is_results(root.parent) else "NAME/export")
        raise UserError(f"{root}: this is not an export, but a folder above one; open {inner}.")
    shards = [path for path in listing.others if path.lower().endswith(_CONTAINERS)]
    if shards and len(listing.files) <= _MOST_PREVIEWS and len(listing.classes) < 2:
        raise _needs_export(root, f"its pictures lie inside files such as {min(shards)}")
    if not listing.files:
        raise UserError(f"{root}: this is not an export, and it holds no pictures.")
    if table := label_file_in(root, listing):
        raise _needs_export(root, f"its labels lie in {table}")


def _beside_training(root: Path, classes: list[str]) -> list[str]:
    """Warns of a split that is opened alone, and so numbers its classes unlike the one beside it."""
    if role_of(root.name) in ("", "train"):
        return []
    for other in sorted(each for each in root.parent.iterdir() if is_training(each.name) and each.is_dir()):
        theirs = sorted(each.name for each in other.iterdir() if each.is_dir() and not is_clutter(each.name))
        if moved := [name for label, name in enumerate(classes) if name in theirs and theirs.index(name) != label]:
            return [
                f'"{moved[0]}" has the label {classes.index(moved[0])} here, but {theirs.index(moved[0])} in {other}. '
                f"To number the classes alike, open {root.parent} with split."
            ]
    return []


def _split_doubts(names: list[str], labelled: bool, split: str) -> list[str]:
    doubts = [] if labelled else [f"The images in {split} are unlabelled (-1), so no accuracy can be measured on them."]
    if len(names) > 1 and not is_training(names[0]):
        doubts.append(
            f'No split is named train, so "{names[0]}" is taken for it. Say which is which with source.splits.'
        )
    return doubts


def _label_by_pattern(root: Path, rules: Rules, pattern: str, listing: FolderListing) -> None:
    labels = labels_by_pattern(str(root), pattern, [printable(file.path) for file in listing.files])
    names, places = np.unique(labels, return_inverse=True)
    numbers, listing.classes = number_names(names.tolist(), rules.numbering, "written")
    listing.class_ids = numbers[places]
    missed = [file.path for file, label in zip(listing.files, labels, strict=True) if not label]
    listing.doubts = [f"source.label_pattern finds no label (-1) in paths such as {path}." for path in missed[:1]]


def _settings(source: Mapping[str, Any]) -> tuple[Rules, Reading]:
    for key in source.keys() - {*_RULES, *_READING}:
        hint = nearest(str(key), [*_RULES, *_READING])
        raise UserError(
            f'source has no key "{key}" for a folder that is read in place; {hint} Other keys need an export.'
        )
    rules = {key: source[key] for key in _RULES if source.get(key) is not None}
    for key in rules.keys() & {"exclude", "boxes"}:
        rules[key] = list(map(os.fspath, [rules[key]] if isinstance(rules[key], str | os.PathLike) else rules[key]))
    rules |= {"masks": os.fspath(rules["masks"])} if "masks" in rules else {}
    rules["splits"] = {
        role: [own] if isinstance(own, str) else list(own) for role, own in rules.get("splits", {}).items()
    }
    return Rules(**rules), Reading(**{key: source[key] for key in _READING if source.get(key) is not None})


@collector_paused()  # It would scan the growing listing many times over, which takes longer than listing does.
def open_folder(
    root: Path, split: str | None, cache: CachePlace, source: Mapping[str, Any] | None = None
) -> tuple[Files, list[str], str, int]:
    """Also the names of all splits, with the one to train on first; that of this one; and how many files all have."""
    if not root.exists():
        raise UserError(f"{root}: no such folder.")
    if not root.is_dir():
        raise _needs_export(root, "it is a file, and open_files takes the paths from a table of your own")
    rules, reading = _settings(source or {})
    listing = list_folder(root, rules, stat=False)
    _refuse_other_sources(root, listing)
    if rules.label_pattern:
        _label_by_pattern(root, rules, rules.label_pattern, listing)
    given, counts = rules.given_splits, Counter(listing.splits)
    for unknown in given.keys() - {name.lower() for name in counts}:
        raise UserError(f'{root}: no split is named "{unknown}", as source.splits says; {nearest(unknown, counts)}')
    # A folder without splits is one, which its own name may say is not for training.
    renamed = {name: given.get(name.lower(), name) or role_of(root.name) or "train" for name in counts}
    names = training_first(sum((Counter({renamed[name]: count}) for name, count in counts.items()), Counter()))
    if split is not None and split not in names and (split != root.name or "" not in counts):
        raise UserError(f'{root}: no split "{split}"; {nearest(split, names)}')
    split = split if split in names else names[0]
    own = {name for name in counts if renamed[name] == split}
    rows = range(counts.total()) if len(names) == 1 else [row for row, name in enumerate(listing.splits) if name in own]
    targets = Targets()
    if rules.masks or rules.boxes:
        # Those of all splits, so that each numbers the classes of its boxes alike.
        targets = find_targets(str(root), rules, [f"{root}/{file.path}" for file in listing.files])
        if not (rows := [row for row in rows if targets.covers(row)]):
            raise UserError(f"{root}: no picture of {split} has what source.masks or source.boxes should give it.")
    paths = [f"{file[0]}/{file[1]}" if file[0] else file[1] for file in map(listing.files.__getitem__, rows)]
    indices = np.arange(len(paths)) if len(paths) == counts.total() else np.array(rows)
    labels = listing.class_ids[indices]
    doubts = _split_doubts(names, bool((labels >= 0).any()), split)
    with suppress(OSError):  # The folder above may not be ours to list.
        doubts += _beside_training(root, listing.classes)
    for warning in (*listing.warnings, *listing.doubts, *doubts, *targets.warnings):
        hint = " The argument source={...} takes these keys." if "source." in warning else ""
        warnings.warn(f"{root}: {printable(warning)}{hint}", stacklevel=9)
    files = Files(root, paths, labels, listing.classes, indices, reading, cache, str(root))
    if targets.masks:
        masks = np.array([os.fsencode(targets.masks[row]) for row in rows])
        files.mask_files = MaskFiles(masks, colours_of(rules.mask_colours))
    files.all_boxes = targets.boxes and targets.boxes[indices]
    return files, names, split, counts.total()
