"""Gives a listing the labels, splits and kept columns that another file holds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.errors import UserError
from feedbench.loading.folders.splits import role_of
from feedbench.loading.folders.suffixes import without_image_suffix
from feedbench.preparing.sources.image_table import Facts
from feedbench.preparing.sources.kept import as_kept
from feedbench.preparing.sources.labels import class_names, number_classes
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.tables.user import UserTable
from feedbench.tables.user_columns import quoted
from feedbench.units import counted


def _endings(paths: list[str], depth: int) -> pd.Index:
    return pd.Index([without_image_suffix("/".join(path.split("/")[-depth:])) for path in paths])


def match_rows(table: UserTable, entries: pd.DataFrame, folder: str = "") -> tuple[np.ndarray, list[str]]:
    """Each entry's row or -1, and a warning of rows that name no image.

    Paths that do not start at `folder` are matched by their endings, and may lack a suffix.
    """
    names = table.text("path").str.replace("\\", "/").str.removeprefix("./").str.lstrip("/").tolist()
    paths = pd.Index(entries["path"])
    keys = pd.Index([f"{folder}/{name}" if folder else name for name in names])
    inside = entries["path"].str.startswith(f"{folder}/" if folder else "").to_numpy()
    if 2 * keys.isin(paths).sum() <= len(keys):
        depth = 1 + min(name.count("/") for name in (*names, *paths))
        keys, paths = _endings(names, depth), _endings(paths.tolist(), depth)
        # train.csv is about train/1.jpg, and not about test/1.jpg.
        if (paths[inside].duplicated() & paths[inside].isin(keys)).any() and (role := role_of(table.path.name)):
            inside = inside & (entries["split"].map(role_of) == role).to_numpy()
        if (twice := paths[inside].duplicated() & paths[inside].isin(keys)).any():
            row = int(np.argmax(keys == paths[inside][twice][0]))
            raise table.error("path", row, "several images have that name; give their folders too")
    if "label" in table:
        labels = table.text("label")
        other = (labels != labels.groupby(keys.to_numpy()).transform("first")).to_numpy()
        table.refuse("label", other, "an earlier row gives this image another; give it one label")
    first = np.flatnonzero(~keys.duplicated())
    found = keys[first].get_indexer(paths)
    rows, unused = np.where(inside & (found >= 0), first[found], -1), ~keys.isin(paths[inside])
    if unused.all():
        raise UserError(
            f"{table.path}: no row names an image; the first is about {quoted(names[0])}, and the first image is "
            f"{quoted(entries['path'].iloc[0])}. See source.columns.path."
        )
    warning = f"{table.place(int(unused.argmax()))} names no image ({counted(int(unused.sum()), 'such row')})."
    return rows, [warning] if unused.any() else []


def concatenated(source: Source, parts: list[Facts], sizes: list[int]) -> Facts:
    """The rows of all parts, which have so many each. What a part lacks is "", or null in a kept column."""

    def texts(columns: list[pd.Series | None]) -> pd.Series | None:
        filled = (pd.Series([""] * size) if own is None else own for own, size in zip(columns, sizes, strict=True))
        return pd.concat(filled, ignore_index=True) if any(column is not None for column in columns) else None

    kept = {}
    for name in dict.fromkeys(name for part in parts for name in part.kept):
        cells = (part.kept.get(name, pa.nulls(size)).to_pylist() for part, size in zip(parts, sizes, strict=True))
        kept[name] = as_kept([cell for column in cells for cell in column], name, source.path)
    origin = next((part.labels_from for part in parts if part.labels is not None), "")
    return Facts(texts([part.labels for part in parts]), origin, texts([part.splits for part in parts]), kept)


def aligned(facts: Facts, rows: np.ndarray) -> Facts:
    """The facts in the order of the entries. One whose row is -1 gets "", or null in a kept column."""

    def taken(column: pd.Series | None) -> pd.Series | None:
        return None if column is None else pd.Series(pd.Index([*column.tolist(), ""], dtype=str)[rows])

    kept = {name: column.take(pa.array(rows, mask=rows < 0)) for name, column in facts.kept.items()}
    return Facts(taken(facts.labels), facts.labels_from, taken(facts.splits), kept)


def _relabelled(source: Source, listing: Listing, labels: pd.Series, origin: str) -> Listing:
    named, classes, before = (labels != "").to_numpy(), listing.classes, listing.entries["label"]
    # ImageNet's list for val has boxes after each class.
    known = labels.where(labels.isin(classes), labels.str.partition(" ")[0])
    if len(classes) > 1 and not named.all() and known[named].isin(classes).all():
        ids = pd.Index(classes).get_indexer(pd.Index(known.where(named, before)))
        listing = replace(listing, labels_from=f"{listing.labels_from} and {origin}")
    else:
        ids, classes = number_classes(source, labels, len(labels))
        listing = replace(listing, classes=classes, labels_from=origin, doubts=[], has_class_names=False)
    return replace(listing, entries=listing.entries.assign(class_id=ids, label=class_names(ids, classes)))


def joined(source: Source, listing: Listing, facts: Facts) -> Listing:
    """`facts` has a row for each entry. Its splits divide a listing that has none, or else its first."""
    entries = listing.entries
    if facts.splits is not None:
        whole = entries["split"].map(role_of).isin(("", "train")) & (facts.splits != "")
        listing = replace(listing, entries=entries.assign(split=facts.splits.where(whole, entries["split"])))
    if facts.labels is not None:
        listing = _relabelled(source, listing, facts.labels, facts.labels_from)
    return replace(listing, kept=listing.kept | facts.kept)
