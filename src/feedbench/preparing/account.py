"""Says what was understood of a source, so that a person sees a misreading before any long work."""

from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.protocol import Listing, Source, split_order
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

_SHOWN_CLASSES = 4


def _splits(listing: Listing) -> str:
    counts, splits = listing.entries["split"].value_counts(), split_order(listing.entries)
    if splits == [""]:
        return f"{counted(len(listing.entries), 'image')} and no splits, so all are trained on"
    first, *others = (f"{counts[split]:,} in {split or 'no split'}" for split in splits)
    held_out = f"; held out are {', '.join(others)}" if others else ""
    return f"{counted(len(listing.entries), 'image')}. Trained on are {first}{held_out}"


def _classes(listing: Listing) -> str:
    if not listing.labels_from:
        return "No labels were found, so all images are one class."
    classes, bare = listing.classes, int((listing.entries["class_id"] < 0).sum())
    shown = [f"{number} is {quoted(name)}" for number, name in enumerate(classes)]
    if classes and classes == list(map(str, range(len(classes)))):
        shown = [f"the numbers up to {classes[-1]}"]
    shown = shown if len(shown) <= _SHOWN_CLASSES else [*shown[: _SHOWN_CLASSES - 1], "…", shown[-1]]
    unlabelled = f" Without a label: {counted(bare, 'image')}." if bare else ""
    return f"{counted(len(classes), 'class', 'classes')}, from {listing.labels_from}: {', '.join(shown)}.{unlabelled}"


def account_of(source: Source, listing: Listing) -> list[str]:
    kept = [f"{name} ({column.type})".replace("item: ", "") for name, column in listing.kept.items()]
    return [
        f"Read {source.path} as {SOURCES[source.kind].title}: {_splits(listing)}.",
        _classes(listing),
        *listing.targets,
        *([f"Kept with each sample: {', '.join(kept)}."] if kept else []),
        f"Left out: {'; '.join(listing.left_out)}." if listing.left_out else "Nothing was left out.",
    ]
