"""Makes a listing of a tree of files that has been arranged, with the labels that lie beside its pictures."""

import os
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from feedbench.loading.folders import omissions
from feedbench.loading.folders.tree import FolderListing, Tree, arrange, printable
from feedbench.preparing.sources.labels import class_names
from feedbench.preparing.sources.protocol import COLUMNS, Beside, Listing, Source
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


def as_listing(source: Source, found: FolderListing, beside: Beside) -> Listing:
    """`beside` reads the files that are no pictures."""
    if not found.files:
        left_out = found.left_out + omissions.other_files(found.others)
        return Listing(pd.DataFrame(), [], left_out=left_out, beside=replace(beside, paths=found.others))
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
    listing, used = with_labels_beside(source, listing, paths, found, beside.read)
    unused = sorted(set(found.others) - used)
    return replace(
        listing, left_out=found.left_out + omissions.other_files(unused), beside=replace(beside, paths=unused)
    )


def list_tree(source: Source, tree: Tree, head: Callable[[str, int], bytes]) -> Listing:
    return as_listing(source, arrange(source.path, source, tree), Beside([], head))
