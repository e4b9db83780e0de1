"""Lists a tree of files, on a disk or in an archive. The order is that of torchvision's ImageFolder."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.preparing.sources import omissions, suffixes
from feedbench.preparing.sources.labels import class_names, class_number, number_classes
from feedbench.preparing.sources.layout import Layout, find_layout, level_doubts
from feedbench.preparing.sources.protocol import Entry, Listing, Source
from feedbench.preparing.sources.sidecars import with_labels_beside
from feedbench.units import counted

Places = dict[str, tuple[int, str]]


class File(NamedTuple):
    folder: str
    name: str
    size: int
    mtime_ns: int
    locator: str = ""

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name


@dataclass(frozen=True)
class Tree:
    images: list[File]
    unsupported: list[File]
    """Pictures in formats that are not decoded."""
    others: list[str]
    read: Callable[[str], bytes]
    """Gives one of the others."""


def printable(name: str) -> str:
    """Tables cannot hold a name that is not valid UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def _without_holders(places: Places, splits: int) -> Places:
    """A split's only folder is no class if the first split lacks it, as with Tiny ImageNet's val/images."""
    labels = [{label for split, label in places.values() if split == number} for number in range(splits)]
    holders = [(number, max(own)) for number, own in enumerate(labels) if len(own - {""}) == 1]
    holders = [(number, label) for number, label in holders if len(labels[0]) > 1 and label not in labels[0]]
    return {folder: (place[0], "") if place in holders else place for folder, place in places.items()}


def _strays(source: Source, strays: list[str], kept: int) -> list[str]:
    if not strays:
        return []
    found = f"{counted(len(strays), 'image')} outside the class folders, such as {min(strays)}"
    if len(strays) > kept:
        raise UserError(
            f"{source.path}: {found}, and only {kept:,} inside them; leave one of the two groups out with "
            "source.exclude, or see source.splits and source.class_depth."
        )
    return [found]


def _class_doubts(source: Source, layout: Layout, places: Places, classes: list[str]) -> list[str]:
    doubts, first = [], {label for split, label in places.values() if split == 0}
    numbers = list(map(class_number, classes))
    if source.numbering:
        return []
    if absent := [label for label in classes if label not in first]:
        doubts.append(
            f"{next(iter(layout.splits))} has no image of {counted(len(absent), 'class', 'classes')}, such as "
            f'"{absent[0]}". All splits share one class map, so its class numbers may differ from ImageFolder\'s.'
        )
    if len(classes) > 1 and None not in numbers and numbers != list(range(len(classes))):
        label = next(label for label, number in enumerate(numbers) if label != number)
        doubts.append(
            f'The folder "{classes[label]}" has the label {label}, since folders are numbered in the order of their '
            "names as text, as by ImageFolder. To keep their own numbers, set source.numbering to written."
        )
    return doubts


def _entries(files: list[File], places: Places, splits: list[str], ids: np.ndarray, classes: list[str]) -> pd.DataFrame:
    paths = [file.path for file in files]
    shown = list(map(printable, paths))
    locators = [
        file.locator or ("" if own == path else os.fsencode(path).hex())
        for file, own, path in zip(files, shown, paths, strict=True)
    ]
    columns = (shown, class_names(ids, classes), ids, [splits[places[file.folder][0]] for file in files], locators)
    sizes, times = [file.size for file in files], [file.mtime_ns for file in files]
    return pd.DataFrame(dict(zip(Entry._fields, (*columns, sizes, times), strict=True)))


def _number(source: Source, files: list[File], places: Places) -> tuple[np.ndarray, list[str]]:
    labels = sorted({label for _, label in places.values()})
    if not any(labels):
        return np.zeros(len(files), np.int64), [printable(Path(source.path).name)]
    ids, classes = number_classes(source, pd.Series(map(printable, labels)), len(labels), "sorted")
    by_label = dict(zip(labels, ids.tolist(), strict=True))
    return np.array([by_label[places[file.folder][1]] for file in files], np.int64), classes


def list_tree(
    source: Source, tree: Tree, compare: Callable[[Layout, Places, list[str]], list[str]] | None = None
) -> Listing:
    """`compare` warns of differences from the stock reader, given the layout, its places and the classes."""
    images, unsupported, left_out = tree.images or tree.unsupported, tree.unsupported if tree.images else [], []
    if excluded := omissions.exclusion(source):
        before = len(images) + len(unsupported)
        images, unsupported = ([file for file in own if not excluded(file.path)] for own in (images, unsupported))
        left_out.append(f"{counted(before - len(images) - len(unsupported), 'image')} by source.exclude")
    if not images:
        return Listing(pd.DataFrame(), [], left_out=left_out + omissions.other_files(tree.others))
    layout = find_layout(source, Counter(file.folder for file in images))
    labelled = {split for split, label in layout.places.values() if label}
    stock = {folder: place for folder, place in layout.places.items() if place[1] or place[0] not in labelled}
    places = _without_holders(stock, len(layout.splits))
    files = sorted((file for file in images if file.folder in places), key=lambda file: (places[file.folder], file))
    strays = _strays(source, [file.path for file in images if file.folder not in places], len(files))
    paths, others = [file.path for file in files], tree.others + [file.path for file in unsupported]

    # They come last, so that they shift no index. One that is named after an image belongs to that image.
    stems = set(map(suffixes.without_image_suffix, paths)) if unsupported else set()
    last = [file for file in unsupported if file.folder in places and posixpath.splitext(file.path)[0] not in stems]
    files += sorted(last)
    ids, classes = _number(source, files, places)
    named = any(label for _, label in places.values())
    masks = omissions.masks(paths)
    doubts = compare(layout, stock, classes) if compare and named else []
    doubts += _class_doubts(source, layout, places, classes) if named else []
    listing = Listing(
        _entries(files, places, list(layout.splits.values()), ids, classes),
        classes,
        [*layout.warnings, *(f"Left out: {text}." for text in strays), *omissions.lost_samples(paths, others), *masks],
        labels_from="the names of the folders" if named else "",
        has_class_names=named,
        doubts=doubts + ([] if masks else level_doubts(source, layout)),
        left_out=left_out + strays,
    )
    listing, used = with_labels_beside(source, listing, [file.path for file in files], tree.others, tree.read)
    unused = sorted(set(others).difference(used, (file.path for file in last)))
    if (len(listing.classes) < 2 and not source.keep) and (hint := omissions.unread_labels(paths, unused)):
        listing.doubts.append(f"{source.path} is read as one class. {hint}")
    if not source.labels and (listing.entries["split"] == "").all():
        listing.warnings.extend(omissions.unread_splits(unused))
    return replace(listing, left_out=listing.left_out + omissions.other_files(unused))
