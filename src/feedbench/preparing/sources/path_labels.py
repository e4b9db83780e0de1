"""Labels that the paths themselves hold: in their folders, or where `source.label_pattern` finds them."""

from dataclasses import replace

import pandas as pd

from feedbench.errors import UserError
from feedbench.loading.folders.layout import find_layout, level_doubts
from feedbench.loading.folders.rules import labels_by_pattern
from feedbench.preparing.sources.labels import class_names, number_classes
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.units import counted


def _labelled(source: Source, listing: Listing, labels: list[str], origin: str, numbering: str) -> Listing:
    ids, classes = number_classes(source, pd.Series(labels), len(labels), numbering)
    entries = listing.entries.assign(class_id=ids, label=class_names(ids, classes))
    named = numbering == "sorted"
    return replace(listing, entries=entries, classes=classes, labels_from=origin, doubts=[], has_class_names=named)


def with_classes_of_folders(source: Source, listing: Listing) -> Listing | None:
    """As if the listing's files were a folder's. None if that gives no classes."""
    parts, names = [path.rpartition("/") for path in listing.entries["path"].tolist()], dict[str, list[str]]()
    for folder, _, name in parts:
        names.setdefault(folder, []).append(name)
    layout = find_layout(source, names)
    labels = [layout.places.get(folder, (0, ""))[1] for folder, _, _ in parts]
    if not listing.has_paths or len(set(labels) - {""}) < (1 if source.class_depth else 2):
        return None
    listing = _labelled(source, listing, labels, "the folders in the paths", "sorted")
    return replace(listing, doubts=level_doubts(source, layout))


def with_labels_of_pattern(source: Source, listing: Listing, pattern: str) -> Listing:
    if not listing.has_paths:
        raise UserError(f"{source.path}: its pictures have no paths for source.label_pattern to search; remove it.")
    labels = labels_by_pattern(source.path, pattern, paths := listing.entries["path"].tolist())
    listing = _labelled(source, listing, labels, "source.label_pattern", "written")
    # A split without any label has a warning of its own.
    labelled = set(listing.entries["split"][listing.entries["class_id"] >= 0])
    rows = zip(paths, labels, listing.entries["split"].tolist(), strict=True)
    if missed := [path for path, label, split in rows if not label and split in labelled]:
        listing.doubts.append(
            f"source.label_pattern finds nothing in {counted(len(missed), 'path')}, such as {missed[0]}. Those images "
            "have no label (-1)."
        )
    return listing
