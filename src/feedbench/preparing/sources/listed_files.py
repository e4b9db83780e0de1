"""Image files that a table or COCO JSON names. An entry's locator is its file, where that is not root and `path`."""

import os
import posixpath
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.buckets import DeniedError, Location, Url, locate
from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.disk import time_stamp
from feedbench.loading.folders.masks import find_masks
from feedbench.loading.folders.rules import MAX_IMAGES, setting
from feedbench.loading.folders.splits import holds_out, role_of, split_folders
from feedbench.preparing.sources import bucket, storage
from feedbench.preparing.sources.folder import read_listed_file
from feedbench.preparing.sources.labels import class_names
from feedbench.preparing.sources.paths import unique
from feedbench.preparing.sources.protocol import COLUMNS, Entry, Read, Source
from feedbench.units import counted
from feedbench.urls import USUAL_PLACES, holds_secret


def root_of(source: Source) -> Location:
    return locate(source.root or str(source.location.parent), source.storage_options)


def root_path_of(source: Source) -> str:
    """As the locators begin. In a bucket, that is /bucket/prefix."""
    root = root_of(source)
    return "/" + "/".join(root.parts) if isinstance(root, Url) else str(root)


def file_of(source: Source, entry: Entry) -> Location:
    root = root_of(source)
    if not entry.locator:
        return root / entry.path
    return bucket.at_path(root, entry.locator) if isinstance(root, Url) else Path(entry.locator)


def _size_and_time(file: str) -> tuple[int, int]:
    try:
        found = os.stat(file)  # noqa: PTH116 (a Path for each of a million files takes longer than the call)
    except (OSError, ValueError):
        return -1, 0
    return (found.st_size, time_stamp(found)) if stat.S_ISREG(found.st_mode) else (-1, 0)


class _Finder:
    def __init__(self, root: str) -> None:
        self._root = root
        self._stems: dict[str, dict[str, list[str]]] = {}
        self.ambiguous: list[list[str]] = []

    def _stat(self, file: str) -> tuple[int, int]:
        return _size_and_time(file)

    def _names_in(self, folder: str) -> list[str]:
        return os.listdir(folder or "/")  # noqa: PTH208 (as for stat)

    def _with_a_suffix(self, file: str) -> list[str]:
        folder, _, stem = file.rpartition("/")
        if folder not in self._stems:
            self._stems[folder] = {}
            with suppress(OSError, ValueError):
                for name in sorted(self._names_in(folder)):
                    self._stems[folder].setdefault(suffixes.without_image_suffix(name), []).append(f"{folder}/{name}")
        found = self._stems[folder].get(stem, [])
        self.ambiguous += [found] if len(found) > 1 else []
        return found

    def _candidates(self, name: str) -> Iterator[str]:
        """macOS writes an accent as two characters and other systems as one, so a list and a disk may differ."""
        forms = [name] if name.isascii() else [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
        forms += [form.lstrip("/") for form in forms if form.startswith("/")]
        files = [posixpath.normpath(posixpath.join(self._root, form)) for form in forms]
        yield from files
        for file in files if suffixes.without_image_suffix(name) == name else []:
            yield from self._with_a_suffix(file)

    def find(self, name: str) -> tuple[str, int, int]:
        for file in self._candidates(name):
            if (found := self._stat(file))[0] >= 0:
                return file, *found
        return next(self._candidates(name)), -1, 0


class _ObjectFinder(_Finder):
    """Looks only in the root's own bucket, whatever a table names."""

    def __init__(self, root: str, prefix: Url) -> None:
        super().__init__(root)
        self._prefix, self._bucket = prefix, f"/{prefix.parts[0]}/"
        with suppress(DeniedError):  # Without a listing, each object takes a request.
            bucket.objects(prefix)

    def _stat(self, file: str) -> tuple[int, int]:
        found = bucket.info(bucket.at_path(self._prefix, file)) if file.startswith(self._bucket) else None
        return (found.size, found.stamp) if found else (-1, 0)

    def _names_in(self, folder: str) -> list[str]:
        inside = f"{folder}/".startswith(self._bucket)
        with suppress(DeniedError):
            listed = bucket.objects(bucket.at_path(self._prefix, folder)) if inside else {}
            return [name for name in listed if "/" not in name]
        return []

    def find(self, name: str) -> tuple[str, int, int]:
        return super().find(name.removeprefix(f"{self._prefix.scheme}:/"))


def _with_their_folders(source: Source, names: list[str], labels: pd.Series | None) -> list[str]:
    """For names that lack their folders. Among files of one name, the label or the list's own name may decide."""
    by_folder, by_stem, role = dict[str, list[str]](), dict[str, list[str]](), role_of(source.location.name)
    with suppress(OSError):
        for folder, _, name in (path.rpartition("/") for path in islice(storage.walk(root_of(source)), MAX_IMAGES)):
            by_folder.setdefault(folder, []).extend([name] * name.lower().endswith(suffixes.IMAGES))
    by_folder = {folder: own for folder, own in by_folder.items() if own}
    masks = find_masks(by_folder)
    for path in sorted(f"{folder}/{name}" for folder, own in by_folder.items() for name in own):
        if not masks or path not in masks.paths:
            by_stem.setdefault(suffixes.without_image_suffix(posixpath.basename(path)), []).append(path)

    def found(name: str, label: str) -> str:
        ending = "/" + name.removeprefix("./").lstrip("/")
        paths = by_stem.get(suffixes.without_image_suffix(posixpath.basename(name)), [])
        paths = [path for path in paths if any(f"/{each}".endswith(ending) for each in (path, path.rpartition(".")[0]))]
        paths = [path for path in paths if role and role_of(posixpath.dirname(path)) == role] or paths
        paths = [path for path in paths if label in path.split("/")[:-1]] or paths
        if len(paths) > 1:
            raise UserError(
                f"{source.path}: {name} could be {paths[0]} or {paths[1]}; give the folders in its paths, or set "
                "source.root to the folder that is meant."
            )
        return paths[0] if paths else name

    return list(map(found, names, [""] * len(names) if labels is None else labels.tolist()))


def find_files(source: Source, names: list[str], labels: pd.Series | None = None) -> tuple[pd.DataFrame, list[str]]:
    """The columns file, size and mtime_ns, and warnings. A name may lack its suffix, or have a slash before it."""
    if signed := next((number for number, name in enumerate(names, 1) if holds_secret(name)), None):
        raise UserError(
            f"{source.path}: path {signed:,} is a URL with a password or a signature, which would be stored; list the "
            f"objects without that, set source.root to their bucket, and {USUAL_PLACES}."
        )
    root, prefix = root_path_of(source), root_of(source)
    finder = _ObjectFinder(root, prefix) if isinstance(prefix, Url) else _Finder(root)
    names = [name.replace("\\", "/") for name in names]
    files = list(map(finder.find, names))
    if all(size < 0 for _, size, _ in files):
        files = list(map(finder.find, names := _with_their_folders(source, names, labels)))
    rows = pd.DataFrame(files, columns=["file", "size", "mtime_ns"])
    # A missing file belongs where the others were found.
    if rows.loc[rows["size"] >= 0, "file"].str.startswith(f"{root}/").all():
        strayed = np.array([name.startswith("/") for name in names]) & ~rows["file"].str.startswith(f"{root}/")
        rows["file"] = rows["file"].mask(strayed, root + rows["file"])
    warnings = [
        f"{source.path}: {first} and {second} have the same name without their suffixes, and the first is read "
        f"({counted(len(finder.ambiguous), 'such name')}). To choose, give the suffixes."
        for first, second, *_ in finder.ambiguous[:1]
    ]
    return rows, warnings


def entries_of_files(source: Source, rows: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """`rows` has the columns of `find_files`, class_id and split."""
    root, files = root_path_of(source), rows["file"].tolist()
    folders = {file.rpartition("/")[0] or "/" for file in files}
    top = root if posixpath.commonpath([root, *folders]) == root else posixpath.commonpath(folders)
    paths = unique([file.lstrip("/").removeprefix(top.lstrip("/")).lstrip("/") for file in files])
    inside = root.rstrip("/") + "/"
    entries = rows.assign(
        path=paths,
        label=class_names(rows["class_id"].to_numpy(), classes),
        locator=["" if file == inside + path else file for file, path in zip(files, paths, strict=True)],
    )
    return entries[COLUMNS]


def with_splits_of_paths(source: Source, entries: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """For a list without splits of its own: those that one level of its folders names."""
    folders = entries["path"].str.rpartition("/")[0]
    parts, given = {folder: folder.split("/") for folder in folders.unique().tolist()}, source.given_splits
    for level in range(max(map(len, parts.values()))):
        names = {folder: "".join(own[level : level + 1]) for folder, own in parts.items()}
        splits = split_folders(source, set(names.values()))
        if splits.keys() != set(names.values()) or not (given or holds_out(splits)):
            continue
        found = f"{source.path} has no split column, but its paths lie in {' and '.join(splits)}"
        if role_of(source.location.name) and not given:
            roles = setting(splits={role_of(name): name for name in splits})
            cure = f"Its name says that it is one split. If they are several, set source.splits: {roles}."
            return entries, [f"{found}. {cure}"]
        cure = f"To train on all of them, set source.splits to {{train: [{', '.join(splits)}]}}."
        warnings = [] if given else [f"{found}, which are taken for its splits. {cure}"]
        return entries.assign(split=folders.map(names).map(splits)), warnings
    return entries, []


@contextmanager
def open_files(source: Source) -> Iterator[Read]:
    yield lambda entry: read_listed_file(file_of(source, entry), entry)
