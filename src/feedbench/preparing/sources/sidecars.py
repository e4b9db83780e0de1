"""Labels that lie beside the pictures: a file for each, as in WebDataset, or a table of metadata in their folder."""

import json
import posixpath
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.errors import UserError, one_line
from feedbench.loading.folders.disk import METADATA
from feedbench.loading.folders.splits import role_of
from feedbench.loading.folders.suffixes import without_image_suffix
from feedbench.loading.folders.tree import FolderListing
from feedbench.preparing.sources.image_table import Facts, facts_of, label_candidates, read_image_table
from feedbench.preparing.sources.joining import aligned, concatenated, joined, match_rows
from feedbench.preparing.sources.kept import as_kept, from_text
from feedbench.preparing.sources.labels import label_names, no_labels
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.tables.user_columns import quoted

ReadFile = Callable[[str], bytes]


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


class Sidecars:
    """The files `<key>.<suffix>` of the samples. A name is such a suffix, or a key of their JSON."""

    def __init__(
        self, source: Source, keys: list[str], files: Collection[str], read: ReadFile, anywhere: bool = False
    ) -> None:
        """With `anywhere`, a file may also lie in another folder, as YOLO's labels/1.txt does for images/1.jpg."""
        self._source, self._keys, self._files, self._read = source, keys, files, read
        self._pictures = set(keys) if anywhere else set()
        self._by_name: dict[str, list[str]] = {}
        for file in files if anywhere else ():
            self._by_name.setdefault(posixpath.basename(file), []).append(file)
        self.used: set[str] = set()
        self.texts: set[str] = set()
        """The kept columns that came as text, and are still to be given their types by `typed`."""

    def _file(self, key: str, suffix: str) -> str | None:
        """Of those elsewhere, the one whose path differs from the picture's in one folder alone."""
        if (file := f"{key}.{suffix}") in self._files:
            return file
        parts = Counter(file.split("/"))
        found = [(Counter(each.split("/")), each) for each in self._by_name.get(posixpath.basename(file), [])]
        near = [each for own, each in found if max((own - parts).total(), (parts - own).total()) <= 1]
        # train/1.txt says nothing of val/1.jpg.
        near = [each for each in near if role_of(posixpath.dirname(each)) in ("", role_of(posixpath.dirname(file)))]
        near = [each for each in near if each.rpartition(".")[0] not in self._pictures]
        return near[0] if len(near) == 1 else None

    def _text(self, file: str) -> str:
        self.used.add(file)
        try:
            return self._read(file).decode(self._source.text_encoding or "utf-8-sig").strip()
        except UnicodeError as error:
            raise UserError(f"{self._source.path}, {file}: {error}; set text_encoding.") from None

    def _record(self, key: str) -> Any:
        try:
            return json.loads(self._text(file)) if (file := self._file(key, "json")) else None
        except ValueError as error:
            raise UserError(f"{self._source.path}, {key}.json: not valid JSON ({one_line(error)}); mend it.") from None

    def by_suffix(self, suffix: str) -> list[str] | None:
        files = [] if suffix == "json" else [self._file(key, suffix) for key in self._keys]
        return [self._text(file) if file else "" for file in files] if any(files) else None

    def keeps(self, name: str) -> bool:
        """Whether `source.keep` could name it."""
        with suppress(UserError):
            values = self.by_suffix(name) or self._by_key([name], []).get(name)
            return bool(values) and len(as_kept(values or [], name, "")) > 0
        return False

    def _by_key(self, names: list[str], probed: list[str]) -> dict[str, list[Any]]:
        """Those of `probed` are read only if the first record has them, since most JSON files hold neither."""
        first = next((key for key in self._keys if self._file(key, "json")), None)
        if first is None:
            return {}
        try:
            record = self._record(first)
        except UserError:
            record = None
        self.used.discard(str(self._file(first, "json")))
        present = [name for name in probed if isinstance(record, dict) and name in record]
        columns: dict[str, list[Any]] = {name: [] for name in (*names, *present)}
        for record in map(self._record, self._keys if columns else []):
            for name, column in columns.items():
                column.append(_at(record, name))
        return {name: column for name, column in columns.items() if any(value is not None for value in column)}

    def facts(self) -> Facts:
        source, own = self._source, self._source.own_columns
        label = own.get("label", "" if "cls" in source.keep else "cls")
        texts = {name: found for name in (label, *source.keep) if name and (found := self.by_suffix(name))}
        usual = [] if label in texts else list(label_names(source))
        wanted = [name for name in (*source.keep, own.get("label"), own.get("split")) if name and name not in texts]
        values = self._by_key(wanted, [*usual, "split"])
        kept = {name: as_kept(values[name], name, source.path) for name in source.keep if name in values}
        kept |= {name: pa.array(texts[name], pa.string()) for name in source.keep if name in texts}
        self.texts = kept.keys() & texts.keys()
        splits = values.get(own.get("split", "split"))
        split_column = None if splits is None else _as_labels(splits).str.lower()
        if label in texts:
            return Facts(pd.Series(texts[label], dtype=str), f"the .{label} files", split_column, kept)
        key = next((name for name in usual if name in values), None)
        origin = f"the key {quoted(key)} of the .json files"
        return Facts(_as_labels(values[key]) if key else None, origin, split_column, kept)


def typed(facts: Facts, names: set[str]) -> Facts:
    """The type follows from a whole column, so it is not found shard by shard."""
    return replace(facts, kept=facts.kept | {name: from_text(facts.kept[name]) for name in names})


def _at(record: Any, name: str) -> Any:
    """`a.b` is the key `b` of `a`, or of each item of `a`."""
    if isinstance(record, list):
        return [_at(item, name) for item in record] if all(isinstance(item, dict) for item in record) else None
    if not isinstance(record, dict):
        return None
    first, _, rest = name.partition(".")
    return record.get(name) if name in record or not rest else _at(record.get(first), rest)


def _as_labels(values: list[Any]) -> pd.Series:
    texts = ("|".join(map(str, each)) if isinstance(each, list) else "" if each is None else each for each in values)
    return pd.Series(map(str, texts), dtype=str)


def _metadata(source: Source, listing: Listing, tables: list[str], read: ReadFile) -> tuple[Facts, list[str]]:
    """The facts of all tables, each about the images below its folder, and the tables that could be used."""
    parts, used, rows, count = list[Facts](), list[str](), np.full(len(listing.entries), -1), 0
    sizes = []
    for path in tables:
        try:
            table = read_image_table(source, source.location / path, source.own_columns, read(path))
            own, warnings = match_rows(table, listing.entries, posixpath.dirname(path))
            parts.append(facts_of(source, table))
        except UserError as error:
            listing.doubts.append(f"{path} is not used: {error}")
            continue
        listing.warnings.extend([*table.warnings, *warnings])
        rows, count = np.where(own >= 0, own + count, rows), count + len(table)
        sizes.append(len(table))
        used.append(path)
    return aligned(concatenated(source, parts, sizes), rows), used


def _agree(listing: Listing, labels: pd.Series) -> bool:
    """Whether both divide the images into the same classes, under whatever names."""
    pairs = pd.DataFrame({"folder": listing.entries["class_id"], "given": labels})[labels != ""].drop_duplicates()
    return bool((pairs["folder"] >= 0).all() and pairs["folder"].is_unique and pairs["given"].is_unique)


def with_labels_beside(
    source: Source, listing: Listing, paths: list[str], found: FolderListing, read: ReadFile
) -> tuple[Listing, set[str]]:
    """The listing with what these other files say of its images, whose `paths` are given, and the files used."""
    others, named = found.others, bool(source.keep or "label" in source.own_columns)
    if tables := sorted(path for path in others if posixpath.basename(path).lower() in METADATA):
        facts, used = _metadata(source, listing, tables, read)
    else:
        sidecars = Sidecars(source, list(map(without_image_suffix, paths)) if others else [], set(others), read, named)
        facts, used = typed(sidecars.facts(), sidecars.texts), list(sidecars.used)
    if facts.labels is None and "label" in source.own_columns and not listing.doubts:
        listing.doubts.append(f"{source.path}: no file beside the images has the source.columns.label that you name.")
    elif facts.labels is None and tables and used and len(listing.classes) < 2 and not source.keep:
        table = read_image_table(source, source.location / used[0], source.own_columns, read(used[0]))
        listing.doubts.extend(no_labels(source, used[0], "column", label_candidates(table)))
    contested = facts.labels is not None and len(listing.classes) > 1 and "label" not in source.own_columns
    if contested and facts.labels is not None and (source.class_depth or _agree(listing, facts.labels)):
        facts, contested = replace(facts, labels=None), False
    listing = joined(source, listing, facts)
    if contested and listing.labels_from == facts.labels_from:
        listing.doubts.append(
            f"The folders and {facts.labels_from} divide the images differently, and the folders are not used. To "
            f"use them, set source.class_depth to {found.depth}."
        )
    return listing, set(used)
