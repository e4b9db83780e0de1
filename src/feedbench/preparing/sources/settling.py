"""Applies to any source's listing the keys that all kinds share, and adds the warnings that they share."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedbench.errors import UserError
from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.doubts import doubts_about
from feedbench.preparing.sources.label_file import with_label_file
from feedbench.preparing.sources.omissions import exclusion, other_files
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.preparing.sources.shards import shards_of
from feedbench.preparing.sources.splits import renamed
from feedbench.preparing.sources.tree import printable
from feedbench.tables.user_columns import quoted
from feedbench.units import counted


def _without_excluded(source: Source, listing: Listing) -> Listing:
    excluded = exclusion(source)
    stay = np.array([not excluded(path) for path in listing.entries["path"].tolist()] if excluded else [])
    if stay.all():
        return listing
    if not stay.any():
        raise UserError(f"{source.path}: source.exclude leaves no image.")
    return replace(
        listing,
        entries=listing.entries[stay].reset_index(drop=True),
        kept={name: column.filter(pa.array(stay)) for name, column in listing.kept.items()},
        left_out=[*listing.left_out, f"{counted(int((~stay).sum()), 'image')} by source.exclude"],
    )


def settle(source: Source, listing: Listing) -> Listing:
    if source.labels:
        listing = with_label_file(source, listing, Path(source.labels))
    listing = _without_excluded(source, listing)
    causes = "".join(f" {doubt}" for doubt in listing.doubts[:1])
    if missing := [name for name in source.keep if name not in listing.kept]:
        raise UserError(f"{source.path}: nothing is named {quoted(missing[0])}; mend source.keep.{causes}")
    if "split" in source.own_columns and (listing.entries["split"] == "").all() and source.kind != "table":
        raise UserError(
            f"{source.path}: nothing is named {quoted(source.own_columns['split'])}; mend source.columns.split."
        )
    listing = replace(listing, entries=listing.entries.assign(split=renamed(source, listing.entries["split"])))
    warnings = [*listing.warnings, *listing.doubts, *doubts_about(source, listing)]
    beside = other_files(shards_of(source).others) if SOURCES[source.kind].shards else []
    return replace(
        listing,
        warnings=list(map(printable, warnings)),
        doubts=[],
        left_out=list(map(printable, [*listing.left_out, *(f"{text} beside the shards" for text in beside)])),
        kept={name: listing.kept[name] for name in source.keep},
    )
