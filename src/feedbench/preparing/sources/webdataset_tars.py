"""WebDataset shards as a source: tars in which the members of a sample share the name before their first dot."""

import posixpath
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

import pandas as pd

from feedbench.buckets import Location
from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.disk import is_clutter
from feedbench.loading.folders.omissions import by_suffix, other_files
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.folders.tree import printable
from feedbench.loading.stores.dataset import DESCRIPTION
from feedbench.preparing.sources import TAR_SUFFIXES, storage
from feedbench.preparing.sources.image_table import Facts
from feedbench.preparing.sources.joining import concatenated, joined
from feedbench.preparing.sources.labels import class_names, named_classes
from feedbench.preparing.sources.members import (
    Member,
    list_members,
    open_members,
    tar_members,
    text_reader,
    with_neighbours,
)
from feedbench.preparing.sources.paths import inside
from feedbench.preparing.sources.protocol import COLUMNS, Listing, Source
from feedbench.preparing.sources.shards import Shards, exported_classes, find_shards, shard_splits, shards_of, stem_of
from feedbench.preparing.sources.sidecars import Sidecars, typed
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

_PEEKED_MEMBERS = 32

open_reader = open_members


def _key_and_suffix(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    stem, _, suffix = name.partition(".")
    return folder + slash + stem, suffix


def _is_image(path: str) -> bool:
    return path.lower().endswith(suffixes.IMAGES)


def recognises(path: Location) -> bool:
    """A tar of folders is an archive, unless its pictures have `.cls` files."""
    shards = find_shards(path, TAR_SUFFIXES)
    if not shards.names:
        return False
    with closing(cast(Any, tar_members(shards.root / shards.names[0], ""))) as members:
        names = [name for member in islice(members, _PEEKED_MEMBERS) if (name := inside(member.name))]
    names = [name for name in names if not is_clutter(posixpath.basename(name))]
    keys = {_key_and_suffix(name)[0] for name in names if _is_image(name)}
    beside = {suffix for key, suffix in map(_key_and_suffix, names) if key in keys and not _is_image(f".{suffix}")}
    flat = not any("/" in name for name in names)
    return "cls" in beside or (flat and bool(beside or len(shards.names) > 1))


def _image_suffix(source: Source, members: dict[str, Member]) -> str | None:
    """Which member is the picture, where most samples have several, as with `jpg` and `mask.png`. Else None."""
    images = [_key_and_suffix(path) for path in members if _is_image(path)]
    counts, keys = Counter(suffix for _, suffix in images), len({key for key, _ in images})
    if own := source.own_columns.get("image", "").lstrip("."):
        if own not in counts:
            raise UserError(f"{source.path}: no member ends in .{own}; mend source.columns.image.")
        return own
    common = [suffix for suffix, count in counts.most_common() if 2 * count > keys]
    return min(common, key=lambda suffix: ("." in suffix, suffix not in ("jpg", "jpeg"))) if len(common) > 1 else None


@dataclass
class _Scan:
    """What the shards have given so far. Only one shard's members are held at a time."""

    source: Source
    shards: Shards
    rows: list[pd.DataFrame] = field(default_factory=list)
    facts: list[Facts] = field(default_factory=list)
    texts: set[str] = field(default_factory=set)
    unused: Counter[str] = field(default_factory=Counter)
    lost: int = 0
    suffix: str | None = None

    def _members(self, shard: str) -> dict[str, Member]:
        members: dict[str, Member] = {}
        for member in list_members(self.source, self.shards.root, shard):
            if (name := inside(member.name)) is None:
                self.lost += _is_image(member.name)
            elif name in members:
                raise UserError(f"{self.shards.root / shard}: two members are named {name}; give each sample its key.")
            elif not any(map(is_clutter, name.split("/"))):
                members[name] = member
        return members

    def add(self, shard: str, split: str) -> None:
        source, root, members, by_key = self.source, self.shards.root, self._members(shard), dict[str, list[str]]()
        for name, member in members.items():
            by_key.setdefault(_key_and_suffix(name)[0], []).append(member.locator)
        self.suffix = self.suffix if self.rows else _image_suffix(source, members)
        names = [name for name in members if _is_image(name) and self.suffix in (None, _key_and_suffix(name)[1])]
        keys = [_key_and_suffix(name)[0] for name in names]
        sidecars = Sidecars(source, keys, members, text_reader(source, root, members))
        # Keys may start again in each shard.
        top = f"{stem_of(shard)}/" if len(self.shards.names) > 1 else ""
        columns = {
            "path": [printable(top + name) for name in names],
            "locator": [with_neighbours(members[name].locator, by_key[_key_and_suffix(name)[0]]) for name in names],
            "size": [members[name].size for name in names],
        }
        if names:
            tar = posixpath.basename(stem_of(shard))
            self.rows.append(
                pd.DataFrame(columns).assign(split=split, mtime_ns=storage.stamp_of(root / shard), tar=tar)
            )
            self.facts.append(sidecars.facts())
        self.texts |= sidecars.texts
        self.unused += by_suffix(members.keys() - {*names, *sidecars.used})
        self.lost += len(by_key.keys() - set(keys))
        refuse_too_many(source.path, sum(map(len, self.rows)))


def list_entries(source: Source) -> Listing:
    scan = _Scan(source, shards := shards_of(source))
    for shard, split in zip(shards.names, shard_splits(source, shards.names), strict=True):
        scan.add(shard, split)
    if not scan.rows:
        return Listing(pd.DataFrame(), [], left_out=other_files(scan.unused))
    rows, names = pd.concat(scan.rows, ignore_index=True), exported_classes(source, shards.root)
    facts, suffix = typed(concatenated(source, scan.facts, list(map(len, scan.rows))), scan.texts), scan.suffix
    if facts.labels is None and "label" in source.own_columns:
        raise UserError(
            f"{source.path}: no suffix or key is {quoted(source.own_columns['label'])}; mend source.columns."
        )
    if source.class_depth:
        facts, names = replace(facts, labels=rows["tar"], labels_from="the names of the tars"), None
    ids, classes = named_classes(source, facts.labels, len(rows), names)
    entries = rows.assign(class_id=ids, label=class_names(ids, classes))[COLUMNS]
    origin = "" if facts.labels is None else facts.labels_from + (f", named by {DESCRIPTION}" if names else "")
    listing = Listing(
        entries,
        classes,
        labels_from=origin,
        left_out=other_files(scan.unused),
        has_class_names=bool(names),
        applied=("class_depth",),
    )
    if scan.lost:
        listing.warnings.append(f"Left out: {counted(scan.lost, 'sample')} without a picture, or with .. in the name.")
    if suffix and "image" not in source.own_columns:
        cure = f"To confirm that, set source.columns.image to {quoted(suffix)}."
        listing.warnings.append(f"Samples have several pictures, and .{suffix} is read. {cure}")
    if facts.labels is None and not source.keep and source.class_depth != 0:
        listing.doubts.append(
            f"{source.path} has no .cls files and no label in its .json files, so it is one class. Name the suffix or "
            "the key as source.columns.label or under source.keep. If each tar is a class, set source.class_depth to 1."
        )
    return joined(source, listing, replace(facts, labels=None))
