"""The files of a source that may have several, and what their names and their folder say about them."""

import json
import posixpath
import re
from dataclasses import dataclass, field

from feedbench.buckets import Location
from feedbench.digests import digest
from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.splits import split_word
from feedbench.loading.stores.dataset import DESCRIPTION
from feedbench.preparing.sources import SOURCES, storage
from feedbench.preparing.sources.protocol import Source

# Beside its shards, a published dataset may have a few pictures for its README.
_MOST_PREVIEWS = 9
_NUMBERING = re.compile(r"(^|[-_.])\d+(-of-\d+)?(-[0-9a-f]{16})?$")


@dataclass(frozen=True)
class Shards:
    root: Location
    names: list[str]
    """Relative to the root."""
    others: list[str] = field(default_factory=list)
    """The other files of a folder of shards."""


def root_of(path: Location) -> Location:
    """The folder at which the names of the shards start, found without listing it."""
    return next(each for each in (path, *path.parents) if storage.is_folder(each))


def find_shards(path: Location, endings: tuple[str, ...]) -> Shards:
    """There are none in a folder of images, even if its archive still lies in it."""
    root, names, others, previews = root_of(path), list[str](), list[str](), []
    if root != path:
        files = [file for file in storage.expand(path) if file.name.lower().endswith(endings)]
        return Shards(root, [str(file).removeprefix(str(root)).lstrip("/") for file in files])
    for name in storage.walk(path):
        # Hugging Face's `datasets` keeps the results of each `map` beside its shards.
        is_shard = name.lower().endswith(endings) and not re.search(r"(^|/)cache-[^/]*\.arrow$", name)
        (names if is_shard else others).append(name)
        if name.lower().endswith(suffixes.IMAGES):
            previews.append(posixpath.dirname(name))
            if len(previews) > _MOST_PREVIEWS or len(set(previews)) > 1:
                return Shards(root, [])
    return Shards(root, sorted(names), others)


def shards_of(source: Source) -> Shards:
    return find_shards(source.location, SOURCES[source.kind].shards)


def shards_fingerprint(source: Source) -> str:
    shards = shards_of(source)
    names = [*shards.names, *([DESCRIPTION] if storage.is_file(shards.root / DESCRIPTION) else [])]
    return digest([(name, storage.stamp_of(shards.root / name)) for name in names], 16)


def stem_of(name: str) -> str:
    return re.sub(r"(\.tar)?\.\w+$", "", name, flags=re.IGNORECASE)


def shard_splits(source: Source, names: list[str]) -> list[str]:
    """The split of each: `val` for `data/imagenet-val-00001-of-00008.parquet`, and also for `val/0001.tar`."""
    given = source.given_splits
    stems = [_NUMBERING.sub("", stem_of(posixpath.basename(name))) for name in names]
    words = []
    for name, stem in zip(names, stems, strict=True):
        parts = [stem, *reversed(name.split("/")[:-1])]
        own = [part for part in parts if part.lower() in given]
        words.append(next(iter(own + [word for part in parts if (word := split_word(part))]), ""))
    if not any(words) and not storage.is_file(root_of(source.location) / DESCRIPTION):
        return words
    # `train` and `train_extra` stay two splits, and so does one with an unusual name, such as `unlabeled`.
    shared = {word for word in words if len({stem for stem, own in zip(stems, words, strict=True) if own == word}) > 1}
    return [
        (stem if word in shared and split_word(stem) else word) or stem or posixpath.dirname(name) or "unsplit"
        for name, stem, word in zip(names, stems, words, strict=True)
    ]


def exported_classes(source: Source, root: Location) -> list[str] | None:
    """The names of the classes, if the shards are an export of ours."""
    if "label" in source.own_columns or not storage.is_file(root / DESCRIPTION):
        return None
    with storage.open_file(root / DESCRIPTION) as file:
        try:
            return [str(name) for name in json.load(file)["classes"]]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{root / DESCRIPTION} is damaged; copy it again.") from None
