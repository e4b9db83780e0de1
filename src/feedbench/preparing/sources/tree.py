"""Makes a listing of a tree of files that has been arranged, with the labels that lie beside its pictures."""

import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from feedbench.loading.folders import omissions, suffixes
from feedbench.loading.folders.splits import holds_out, role_of
from feedbench.loading.folders.tree import FolderListing, Tree, arrange, printable
from feedbench.preparing.sources.labels import class_names
from feedbench.preparing.sources.protocol import COLUMNS, Listing, Source
from feedbench.preparing.sources.sidecars import with_labels_beside


def _entries(found: FolderListing, paths: list[str]) -> pd.DataFrame:
    shown, files = list(map(printable, paths)), found.files
    locators = [
        file.locator or ("" if own == path else os.fsencode(path).hex())
        for file, own, path in zip(files, shown, paths, strict=True)
    ]
    columns = (shown, class_names(found.class_ids, found.classes), found.class_ids, found.splits, locators)
    sizes, times = [file.size for file in files], [file.mtime_ns for file in files]
    return pd.DataFrame(dict(zip(COLUMNS, (*columns, sizes, times), strict=True)))


def as_listing(source: Source, found: FolderListing, read: Callable[[str], bytes]) -> Listing:
    """`read` gives one of the files that are no pictures."""
    if not found.files:
        return Listing(pd.DataFrame(), [], left_out=found.left_out + omissions.other_files(found.others))
    paths = [file.path for file in found.files]
    listing = Listing(
        _entries(found, paths),
        found.classes,
        found.warnings,
        labels_from="the names of the folders" if found.named else "",
        has_class_names=found.named,
        doubts=found.doubts,
        applied=("exclude", "class_depth"),
    )
    listing, used = with_labels_beside(source, listing, paths, found.others, read)
    unused = sorted(set(found.others) - used)
    if (len(listing.classes) < 2 and not source.keep) and (hint := unread_labels(paths, unused)):
        listing.doubts.append(f"{source.path} is read as one class. {hint}")
    if not source.labels and (listing.entries["split"] == "").all():
        listing.warnings.extend(unread_splits(unused))
    return replace(listing, left_out=found.left_out + omissions.other_files(unused))


def list_tree(source: Source, tree: Tree) -> Listing:
    return as_listing(source, arrange(source.path, source, tree), tree.read)


def unread_splits(others: list[str]) -> list[str]:
    """For images without splits: warns of lists such as train.txt and test.txt."""
    lists = {path: posixpath.basename(path) for path in others if path.lower().endswith((*suffixes.TABLES, ".mat"))}
    pair = holds_out(lists.values())
    found = [path for path, name in lists.items() if "split" in name.lower() or (pair and role_of(name))]
    return [
        f"All images are trained on, although {path} seems to hold some out. Give the list for training as `images`, "
        "or a table with the columns path and split as source.labels."
        for path in sorted(found)[:1]
    ]


def unread_labels(images: list[str], others: list[str]) -> str:
    """For images without classes: a sentence about the files that may hold their labels, or ""."""
    stems = {posixpath.basename(suffixes.without_image_suffix(path)) for path in images} if others else set()
    own = {path for path in others if posixpath.splitext(posixpath.basename(path))[0] in stems}
    tables = [
        path
        for path in others
        if path.lower().endswith((*suffixes.TABLES, ".mat"))
        and path not in own
        and not re.search("readme|licen[cs]e|submission", path, re.IGNORECASE)
    ]
    if tables:
        return f"If {' or '.join(sorted(tables)[:3])} holds the labels, give it as source.labels."
    if own:
        return (
            f"Files such as {min(own)} are named after the images, and are not read as labels. Name their suffix, or "
            "a key of JSON, as source.columns.label or under source.keep."
        )
    return ""
