"""WebDataset shards as a source: tars in which the members of a sample share the name before their first dot."""

import posixpath
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import pandas as pd

from feedbench.errors import UserError
from feedbench.loading.stores.dataset import DESCRIPTION
from feedbench.preparing.sources import TAR_SUFFIXES, storage, suffixes
from feedbench.preparing.sources.joining import joined
from feedbench.preparing.sources.labels import class_names, named_classes
from feedbench.preparing.sources.members import (
    Member,
    list_members,
    open_members,
    tar_members,
    text_reader,
    with_neighbours,
)
from feedbench.preparing.sources.omissions import other_files
from feedbench.preparing.sources.paths import inside, unique
from feedbench.preparing.sources.protocol import Entry, Listing, Source, refuse_too_many
from feedbench.preparing.sources.shards import exported_classes, find_shards, shard_splits, shards_of, stem_of
from feedbench.preparing.sources.sidecars import Sidecars
from feedbench.preparing.sources.tree import printable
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


def recognises(path: Path) -> bool:
    """A tar of folders is an archive, unless its pictures have `.cls` files."""
    shards = find_shards(path, TAR_SUFFIXES)
    if not shards.names:
        return False
    with closing(cast(Any, tar_members(shards.root / shards.names[0], ""))) as members:
        names = [name for member in islice(members, _PEEKED_MEMBERS) if (name := inside(member.name))]
    names = [name for name in names if not storage.is_clutter(posixpath.basename(name))]
    keys = {_key_and_suffix(name)[0] for name in names if _is_image(name)}
    beside = {suffix for key, suffix in map(_key_and_suffix, names) if key in keys and not _is_image(f".{suffix}")}
    flat = not any("/" in name for name in names)
    return "cls" in beside or (flat and bool(beside or len(shards.names) > 1))


def _image_suffix(source: Source, members: dict[str, Member]) -> str | None:
    """Which member is the picture, where most samples have several, as with `jpg` and `mask.png`. Else None."""
    images = [_key_and_suffix(path) for path in members if _is_image(path)]
    counts, keys = Counter(suffix for _, suffix in images), len({key for key, _ in images})
    if own := source.columns.get("image", "").lstrip("."):
        if own not in counts:
            raise UserError(f"{source.path}: no member ends in .{own}; mend source.columns.image.")
        return own
    common = [suffix for suffix, count in counts.most_common() if 2 * count > keys]
    return min(common, key=lambda suffix: ("." in suffix, suffix not in ("jpg", "jpeg"))) if len(common) > 1 else None


def list_entries(source: Source) -> Listing:
    shards, members, places, unsafe = shards_of(source), dict[str, Member](), dict[str, tuple[str, int, str]](), 0
    for shard, split in zip(shards.names, shard_splits(source, shards.names), strict=True):
        place = split, storage.stamp_of(shards.root / shard), stem_of(shard)
        for member in list_members(source, shards.root, shard):
            if (name := inside(member.name)) is None:
                unsafe += 1
            elif not any(map(storage.is_clutter, name.split("/"))):
                # Keys may start again in each shard.
                if (path := f"{place[2]}/{name}" if len(shards.names) > 1 else name) in members:
                    raise UserError(f"{shards.root / shard}: two members are named {name}; give each sample its key.")
                members[path], places[path] = member, place
        refuse_too_many(source, len(members) // 4)
    suffix = _image_suffix(source, members)
    paths = [path for path in members if _is_image(path) and suffix in (None, _key_and_suffix(path)[1])]
    if not paths:
        return Listing(pd.DataFrame(), [], left_out=other_files(list(members)))
    keys = [_key_and_suffix(path)[0] for path in paths]
    sidecars = Sidecars(source, keys, members, text_reader(source, shards.root, members))
    facts, names = sidecars.facts(), exported_classes(source, shards.root)
    if facts.labels is None and "label" in source.columns:
        raise UserError(f"{source.path}: no suffix or key is {quoted(source.columns['label'])}; mend source.columns.")
    splits, stamps, stems = zip(*(places[path] for path in paths), strict=True)
    if source.options.get("class_depth"):
        facts = replace(facts, labels=pd.Series(map(posixpath.basename, stems)), labels_from="the names of the tars")
    ids, classes = named_classes(source, facts.labels, len(paths), names)
    by_key: dict[str, list[str]] = {}
    for path, member in members.items():
        by_key.setdefault(_key_and_suffix(path)[0], []).append(member.locator)
    locators = [with_neighbours(members[path].locator, by_key[key]) for path, key in zip(paths, keys, strict=True)]
    sizes = [members[path].size for path in paths]
    columns = (unique(list(map(printable, paths))), class_names(ids, classes), ids, splits, locators, sizes, stamps)

    origin = "" if facts.labels is None else facts.labels_from + (f", named by {DESCRIPTION}" if names else "")
    left_out = other_files(sorted(members.keys() - {*paths, *sidecars.used}))
    listing = Listing(pd.DataFrame(dict(zip(Entry._fields, columns, strict=True))), classes, left_out=left_out)
    listing = replace(listing, labels_from=origin, has_class_names=bool(names))
    if lost := len(by_key.keys() - set(keys)) + unsafe:
        listing.warnings.append(f"Left out: {counted(lost, 'sample')} without a picture, or with .. in the name.")
    if suffix and "image" not in source.columns:
        listing.warnings.append(f"Samples have several pictures, and .{suffix} is read; see source.columns.image.")
    if facts.labels is None and not source.keep:
        listing.doubts.append(
            f"{source.path} has no .cls files and no label in its .json files, so it is one class. Name the suffix or "
            "the key as source.columns.label or under source.keep. If each tar is a class, set source.class_depth to 1."
        )
    return joined(source, listing, replace(facts, labels=None))
