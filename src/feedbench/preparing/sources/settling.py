"""Applies to any source's listing the keys that all kinds share, and adds the warnings that they share."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.errors import UserError, nearest
from feedbench.loading.folders.omissions import other_files
from feedbench.loading.folders.rules import exclusion
from feedbench.loading.folders.tree import printable
from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.doubts import doubts_about
from feedbench.preparing.sources.label_file import with_label_files
from feedbench.preparing.sources.path_labels import with_classes_of_folders, with_labels_of_pattern
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.preparing.sources.shards import shards_of
from feedbench.preparing.sources.suggestions import suggestions
from feedbench.tables.user_columns import quoted
from feedbench.units import counted


def _without_excluded(source: Source, listing: Listing) -> Listing:
    if not source.exclude or "exclude" in listing.applied:
        return listing
    paths = listing.entries["path"].tolist()
    excluded = exclusion(source.path, source.exclude, paths)
    stay = np.array([not excluded(path) for path in paths])
    if not stay.any():
        raise UserError(f"{source.path}: source.exclude leaves no image.")
    return replace(
        listing,
        entries=listing.entries[stay].reset_index(drop=True),
        kept={name: column.filter(pa.array(stay)) for name, column in listing.kept.items()},
        left_out=[*listing.left_out, f"{counted(int((~stay).sum()), 'image')} by source.exclude"],
    )


def _renamed(source: Source, splits: pd.Series) -> pd.Series:
    """The splits under the names that `source.splits` gives them."""
    given, found = source.given_splits, splits.unique().tolist()
    if unknown := sorted(given.keys() - {name.lower() for name in found}):
        hint = nearest(unknown[0], found) if any(found) else "if a column holds them, name it as source.columns.split."
        raise UserError(f'{source.path}: no split is named "{unknown[0]}", as source.splits says; {hint}')
    return splits.map({name: given.get(name.lower(), name) for name in found}) if given else splits


def _with_labels(source: Source, listing: Listing) -> Listing:
    if source.class_depth and not ("class_depth" in listing.applied and listing.labels_from):
        if not (by_folders := with_classes_of_folders(source, listing)):
            raise UserError(
                f"{source.path}: no image lies in a folder at the source.class_depth that you set; remove it."
            )
        listing = by_folders
    if source.label_pattern:
        listing = with_labels_of_pattern(source, listing, source.label_pattern)
    return with_label_files(source, listing, list(map(Path, source.labels))) if source.labels else listing


def _doubts(source: Source, listing: Listing) -> list[str]:
    """What was found beside the pictures ends the doubt that it answers, or else makes one of its own."""
    doubts, (about_labels, about_splits) = (
        [*listing.doubts, *doubts_about(source, listing)],
        suggestions(source, listing),
    )
    asking = next((at for at, doubt in enumerate(doubts) if doubt.endswith("give it as source.labels.")), None)
    if about_labels and asking is not None:
        doubts[asking] = f"{doubts[asking].rpartition(' If ')[0]} {about_labels}"
    elif about_labels and len(listing.classes) < 2:
        doubts.append(f"{source.path} is read as one class. {about_labels}")
    return doubts + about_splits


def settle(source: Source, listing: Listing) -> Listing:
    listing = _without_excluded(source, _with_labels(source, listing))
    causes = "".join(f" {doubt}" for doubt in listing.doubts if " is not used: " in doubt)
    if missing := [name for name in source.keep if name not in listing.kept]:
        key = "masks" if missing[0] == source.masks else "keep"
        raise UserError(f"{source.path}: nothing is named {quoted(missing[0])}; mend source.{key}.{causes}")
    if "split" in source.own_columns and (listing.entries["split"] == "").all() and source.kind != "table":
        raise UserError(
            f"{source.path}: nothing is named {quoted(source.own_columns['split'])}; mend source.columns.split."
        )
    listing = replace(listing, entries=listing.entries.assign(split=_renamed(source, listing.entries["split"])))
    warnings = [*listing.warnings, *_doubts(source, listing)]
    beside = other_files(shards_of(source).others) if SOURCES[source.kind].shards else []
    return replace(
        listing,
        warnings=list(map(printable, warnings)),
        doubts=[],
        beside=None,
        left_out=list(map(printable, [*listing.left_out, *(f"{text} beside the shards" for text in beside)])),
        kept={name: listing.kept[name] for name in source.keep},
    )
