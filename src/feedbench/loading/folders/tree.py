"""Arranges a tree of files, on a disk or in an archive, into splits and classes. The order is ImageFolder's."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.folders import omissions, suffixes
from feedbench.loading.folders.layout import Layout, find_layout, level_doubts
from feedbench.loading.folders.masks import find_masks
from feedbench.loading.folders.numbering import class_number, number_names
from feedbench.loading.folders.partners import matcher, resolved
from feedbench.loading.folders.rules import Rules, exclusion, setting
from feedbench.units import counted

Places = dict[str, tuple[int, str]]
Compare = Callable[[Layout, Places, list[str]], list[str]]
"""Warns of differences from a stock reader, given the layout, its places and the classes."""
_NAME_AND_NUMBER = r"([^/]+?)[-_. ]+\(?\d+\)?\.\w+$"
_CAMERAS = re.compile(r"(?i)_?(im(g|age)?s?|dsc[nf]?|pxl|dji|p|pic(ture)?|photo|frame|sample|train|val|test)\b|.*\d{4}")


class File(NamedTuple):
    folder: str
    name: str
    size: int
    """-1 for a broken link or a special file."""
    mtime_ns: int
    locator: str = ""

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name


@dataclass(frozen=True)
class Tree:
    images: list[File] = field(default_factory=list)
    unsupported: list[File] = field(default_factory=list)
    """Pictures in formats that are not decoded."""
    others: list[str] = field(default_factory=list)

    def add(self, file: File, is_image: bool = False) -> None:
        """`is_image` says that its content has shown it to be one, whatever its name."""
        if is_image or file.name.lower().endswith(suffixes.IMAGES):
            self.images.append(file)
        elif file.name.lower().endswith(suffixes.UNSUPPORTED) and not suffixes.may_hold_labels(file.name):
            self.unsupported.append(file)
        else:
            self.others.append(file.path)


@dataclass
class FolderListing:
    files: list[File] = field(default_factory=list)
    """A file's position is its index."""
    class_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    classes: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    """Each file's, or "" if there are none."""
    named: bool = False
    """Folders name the classes. Otherwise there is one."""
    depth: int = 1
    """The level of those folders, as `source.class_depth` counts it."""
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Warnings about the classes, which are void if other labels replace them."""
    left_out: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The paths of the files that are no pictures."""


def printable(name: str) -> str:
    """Tables cannot hold a name that is not valid UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def _by_folder(files: list[File]) -> dict[str, list[File]]:
    found: dict[str, list[File]] = {}
    for file in files:
        found.setdefault(file.folder, []).append(file)
    return found


def _names(folders: dict[str, list[File]]) -> dict[str, list[str]]:
    return {folder: [file.name for file in own] for folder, own in folders.items()}


def _named_by(place: str, given: list[str]) -> Callable[[str], bool]:
    """Tells the paths in the tree that a key names."""
    matchers = [matcher(path) for each in given if (path := resolved(place, each))]
    return lambda path: any(matches(f"{place}/{path}") for matches in matchers)


def _samples(place: str, rules: Rules, tree: Tree, listing: FolderListing) -> tuple[list[File], list[File]]:
    """The images and the unsupported pictures, without those that the user excludes, and without masks."""
    groups = [tree.images, tree.unsupported] if tree.images else [tree.unsupported, []]
    if rules.exclude and groups[0]:
        excluded = exclusion(place, rules.exclude, [file.path for own in groups for file in own] + tree.others)
        before, groups = sum(map(len, groups)), [[file for file in own if not excluded(file.path)] for own in groups]
        listing.left_out.append(f"{counted(before - sum(map(len, groups)), 'image')} by source.exclude")
    if rules.masks and groups[0]:
        named = _named_by(place, [rules.masks])
        groups[0] = [file for file in groups[0] if not named(file.path)]
        if not groups[0]:
            raise UserError(f'{place}: source.masks names all its pictures; narrow it with a pattern, such as "*.png".')
    if rules.exclude != [] and (masks := find_masks(_names(_by_folder(groups[0])))):
        groups[0] = [file for file in groups[0] if file.path not in masks.paths]
        listing.left_out.append(counted(len(masks.paths), "mask"))
        listing.warnings.append(
            f"Left out: {listing.left_out[-1]}, as {masks.sign}. To confirm that, set source.exclude: "
            f"{setting(exclude=[*(rules.exclude or ()), *masks.patterns])}. If they are samples, set "
            "source.exclude to []."
            + " To deliver them with their pictures, name them as source.masks."
            * (not rules.masks)
        )
    return groups[0], groups[1]


def _without_holders(places: Places, splits: int) -> Places:
    """A split's only folder is no class if the first split lacks it, as with Tiny ImageNet's val/images."""
    labels = [{label for split, label in places.values() if split == number} for number in range(splits)]
    holders = [(number, max(own)) for number, own in enumerate(labels) if len(own - {""}) == 1]
    holders = [(number, label) for number, label in holders if len(labels[0]) > 1 and label not in labels[0]]
    return {folder: (place[0], "") if place in holders else place for folder, place in places.items()}


def _note_strays(place: str, strays: list[str], listing: FolderListing) -> None:
    found = f"{counted(len(strays), 'image')} outside the class folders, such as {min(strays)}"
    if len(strays) > len(listing.files):
        raise UserError(
            f"{place}: {found}, and only {len(listing.files):,} inside them; leave one of the two groups out with "
            "source.exclude, or see source.splits and source.class_depth."
        )
    listing.left_out.append(found)
    listing.warnings.append(f"Left out: {found}.")


def _class_doubts(rules: Rules, layout: Layout, places: Places, classes: list[str]) -> list[str]:
    doubts, first = [], {label for split, label in places.values() if split == 0}
    later, numbers = {label for split, label in places.values() if split}, list(map(class_number, classes))
    if rules.numbering:
        return []
    if absent := [label for label in classes if label not in first]:
        effect = "All splits share one class map, so its class numbers may differ from ImageFolder's."
        if first.isdisjoint(later):
            effect = "No class is in two splits. If these folders are no classes, set source.class_depth to 0."
        doubts.append(
            f"{next(iter(layout.splits))} has no image of {counted(len(absent), 'class', 'classes')}, such as "
            f'"{absent[0]}". {effect}'
        )
    if len(classes) > 1 and None not in numbers and numbers != list(range(len(classes))):
        label = next(label for label, number in enumerate(numbers) if label != number)
        doubts.append(
            f'The folder "{classes[label]}" has the label {label}, since folders are numbered in the order of their '
            "names as text, as by ImageFolder. To keep their own numbers, set source.numbering to written."
        )
    return doubts


def _labels_in_names(place: str, files: list[File]) -> list[str]:
    """Warns of one class whose files are named like cat.1.jpg and dog.1.jpg."""
    some = files[:: len(files) // 2000 + 1]
    counts = Counter(found[1] for file in some if (found := re.match(_NAME_AND_NUMBER, file.name)))
    if len(counts) < 2 or counts.total() < max(2 * len(counts), len(some) / 2) or any(map(_CAMERAS.match, counts)):
        return []
    first, second, *_ = sorted(counts)
    return [
        f'{place} is read as one class, but the names of its files start with words such as "{first}" and "{second}". '
        f"If those are the labels, set source.label_pattern: {setting(label_pattern=_NAME_AND_NUMBER)}."
    ]


def _number(place: str, rules: Rules, places: Places, listing: FolderListing) -> dict[str, int]:
    """Gives the listing its classes, and returns each folder's class number."""
    labels = sorted({label for _, label in places.values()})
    if not any(labels):
        if rules.class_depth:
            raise UserError(f"{place}: no image lies in a folder at the source.class_depth that you set; remove it.")
        listing.classes = [printable(posixpath.basename(place))]
        return dict.fromkeys(places, 0)
    ids, listing.classes = number_names(list(map(printable, labels)), rules.numbering, "sorted")
    listing.named, by_label = True, dict(zip(labels, ids.tolist(), strict=True))
    return {folder: by_label[label] for folder, (_, label) in places.items()}


def arrange(place: str, rules: Rules, tree: Tree, compare: Compare | None = None) -> FolderListing:
    """`place` is the tree's path, for messages."""
    if rules.boxes:
        named = _named_by(place, rules.boxes)
        tree = replace(
            tree, others=[path for path in tree.others if not (path.endswith(suffixes.TEXTS) and named(path))]
        )
    listing = FolderListing(others=tree.others)
    images, unsupported = _samples(place, rules, tree, listing)
    if not images:
        return listing
    whole, folders = not listing.left_out, _by_folder(images)
    layout = find_layout(rules, _names(folders), tree.others)
    labelled = {split for split, label in layout.places.values() if label}
    stock = {folder: own for folder, own in layout.places.items() if own[1] or own[0] not in labelled}
    places = _without_holders(stock, len(layout.splits))
    for folder in sorted(places, key=lambda folder: (places[folder], folder)):
        listing.files += sorted(folders[folder])
    listing.warnings, listing.depth = listing.warnings + layout.warnings, layout.depth
    if strays := [file.path for folder, own in folders.items() if folder not in places for file in own]:
        _note_strays(place, strays, listing)
    if others := tree.others + [file.path for file in unsupported]:
        paths = [file.path for file in listing.files]
        listing.warnings += omissions.lost_samples(paths, others)
        # They come last, so that they shift no index. One that is named after an image belongs to that image.
        stems = set(map(suffixes.without_image_suffix, paths)) if unsupported else set()
        last = [file for file in unsupported if file.folder in places and posixpath.splitext(file.path)[0] not in stems]
        listing.files += sorted(last)
        listing.others = sorted(set(others).difference(file.path for file in last))
    numbers, names = _number(place, rules, places, listing), list(layout.splits.values())
    listing.class_ids = np.array([numbers[file.folder] for file in listing.files], np.int64)
    listing.splits = [names[places[file.folder][0]] for file in listing.files]
    if listing.named:
        listing.doubts += compare(layout, stock, listing.classes) if compare and whole and not layout.shards else []
        listing.doubts += _class_doubts(rules, layout, places, listing.classes)
    listing.doubts += level_doubts(rules, layout)
    if len(listing.classes) < 2 and rules.class_depth is None:
        listing.doubts += _labels_in_names(place, listing.files)
    return listing
