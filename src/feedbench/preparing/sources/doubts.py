"""Warnings about labels and splits that were read by a rule which may not be the dataset's. Each names its key."""

import re
from collections.abc import Iterator

import numpy as np

from feedbench.loading.folders.numbering import SIGNS, class_number
from feedbench.loading.folders.rules import setting
from feedbench.loading.folders.splits import is_training, role_of
from feedbench.preparing.sources.labels import separator_of
from feedbench.preparing.sources.protocol import Listing, Source, split_order
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

_FRACTION = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
_KEEP = "To deliver such values as they are, name their column under source.keep, and not as the label."


def _holds(classes: list[str], mark: str) -> bool:
    return any(name.startswith(mark) if mark == "[" else mark in name for name in classes)


def _not_classes(listing: Listing) -> Iterator[str]:
    classes, start = listing.classes, f"The labels, from {listing.labels_from},"
    fractions = [name for name in classes if _FRACTION.fullmatch(name) and class_number(name) is None]
    made = counted(len(classes), "class", "classes")
    if fractions and 2 * (len(fractions) + sum(class_number(name) is not None for name in classes)) > len(classes):
        yield f"{start} are numbers such as {fractions[0]}, and each value is read as a class ({made}). {_KEEP}"
    elif separator := separator_of(classes) or next((mark for mark in "|[" if _holds(classes, mark)), ""):
        example = quoted(next(name for name in classes if separator in name))
        yield f"{start} hold several labels in a cell, such as {example}, which is read as a class of its own. {_KEEP}"
    elif sum(name.count(" ") > 2 for name in classes) > max(20, len(listing.entries) / 2):
        yield f"{start} are sentences, which make {made} for {counted(len(listing.entries), 'image')}. {_KEEP}"


def _numbering(listing: Listing) -> Iterator[str]:
    classes, ids = listing.classes, listing.entries["class_id"].to_numpy()
    if tuple(classes) == SIGNS:
        yield (
            "The labels -1 and 1 are read as no and yes, and get the class numbers 0 and 1. If -1 means that an image "
            "has no label, set source.numbering to written."
        )
    elif classes == list(map(str, range(len(classes)))) and len(empty := np.setdiff1d(np.arange(len(classes)), ids)):
        others = f", like {counted(len(empty) - 1, 'other')}" if len(empty) > 1 else ""
        yield (
            f"The labels keep their numbers, so there are {len(classes):,} classes, and class {empty[0]} is empty"
            f"{others}. For {counted(len(classes) - len(empty), 'class', 'classes')} numbered from 0, set "
            "source.numbering to dense; to keep them as they are, set it to written."
        )


def _splits(listing: Listing) -> Iterator[str]:
    entries = listing.entries
    splits = split_order(entries)
    if len(splits) > 1 and not is_training(splits[0]):
        # Where a name tells no role, the order does.
        roles = {role_of(name) or role: name for role, name in zip(("val", "test"), splits[1:], strict=False)}
        yield (
            f"No split is named train, so {quoted(splits[0])} is taken for it, among {', '.join(map(quoted, splits))}. "
            f"Say which is which with source.splits: {setting(splits={'train': splits[0], **roles})}."
        )
    labelled = set(entries.loc[entries["class_id"] >= 0, "split"].unique())
    if bare := [split or "the source" for split in splits if split not in labelled]:
        yield (
            f"The images in {' and '.join(bare)} are unlabelled (-1), so no accuracy can be measured on them. If a "
            "file holds their labels, give it as source.labels."
        )


def doubts_about(source: Source, listing: Listing) -> list[str]:
    of_values = listing.labels_from and listing.classes and not listing.has_class_names
    return [
        *(_not_classes(listing) if of_values else ()),
        *(_numbering(listing) if of_values and not source.numbering else ()),
        *_splits(listing),
    ]
