"""A converted dataset: a folder of shards, a catalogue beside each, and `feedbench.json`, which describes them.

The benchmarked samples and the exports have this one form. docs/export.md specifies it.
"""

import hashlib
import resource
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from feedbench.errors import UserError, nearest, one_line
from feedbench.files import read_json, replacing, write_json
from feedbench.loading.stores import STORES, load_store
from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard

DESCRIPTION = "feedbench.json"
LOADER_SETTINGS = "loader.json"
DATASET_VERSION = 1


@dataclass(frozen=True)
class ShardEntry:
    name: str
    """The catalogue is `<name>.npz`."""
    path: str
    samples: int
    bytes: int
    fixed_bytes: int
    sha256: str
    """Of the catalogue followed by the shard's files."""

    @property
    def catalogue(self) -> str:
        return f"{self.name}.npz"


@dataclass(frozen=True)
class Description:
    store: str
    encoding: str
    classes: list[str]
    splits: dict[str, list[ShardEntry]]

    def write(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, {"format_version": DATASET_VERSION, **asdict(self)})


def read_description(folder: Path) -> Description:
    file = folder / DESCRIPTION
    if not file.is_file():
        raise UserError(f"{folder}: no {DESCRIPTION} here; this is not an export, or the export has not finished.")
    try:
        values = read_json(file)
        if values["format_version"] > DATASET_VERSION or values["store"] not in STORES:
            raise UserError(f"{file}: written by a newer feedbench (format {values['format_version']}); upgrade.")
        splits = {name: [ShardEntry(**each) for each in shards] for name, shards in values["splits"].items()}
        return Description(values["store"], values["encoding"], values["classes"], splits)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is damaged ({one_line(error)}); copy it again, or export again.") from None


def read_catalogue(path: Path, columns: tuple[str, ...] | None = None) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return {name: file[name] for name in columns or file.files}


def write_catalogue(path: Path, catalogue: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **catalogue)


def checksum(files: Iterable[Path]) -> str:
    hashed = hashlib.sha256()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while block := file.read(2**20):
                hashed.update(block)
    return hashed.hexdigest()


def as_texts(texts: Iterable[str]) -> np.ndarray:
    return np.array([text.encode() for text in texts], np.bytes_)


class StoredSplit:
    """One split, numbered through its shards. Each process opens a shard when it first reads from it."""

    def __init__(self, folder: Path, split: str | None = None, options: dict[str, Any] | None = None) -> None:
        self.description = description = read_description(folder)
        split = next(iter(description.splits)) if split is None else split
        if split not in description.splits:
            raise UserError(f'{folder}: no split "{split}"; {nearest(split, description.splits)}')
        self.store = load_store(description.store)
        self.kind = STORES[description.store]
        columns = ("index", "class_id", "width", "height", "format", "key")
        self.shards = [
            Shard(
                folder / each.path, read_catalogue(folder / each.catalogue, columns), description.classes, options or {}
            )
            for each in description.splits[split]
        ]
        self.starts = np.cumsum([0, *map(len, self.shards)])
        self.indices, self.labels, self.widths, self.heights, self.formats = (
            np.concatenate([shard.catalogue[name] for shard in self.shards]) for name in columns[:5]
        )
        _allow_open_files(2 * len(self.shards) + 512)
        self._reset()

    def _reset(self) -> None:
        self._readers: dict[int, Read] = {}
        self._opened, self._lock = ExitStack(), threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def __len__(self) -> int:
        return len(self.indices)

    def files(self) -> list[Path]:
        return [file for shard in self.shards for file in self.store.files(shard)]

    def locate(self, positions: np.ndarray) -> list[tuple[int, int]]:
        """Each position's shard, and its place there."""
        numbers = np.searchsorted(self.starts, positions, "right") - 1
        return list(zip(numbers.tolist(), (positions - self.starts[numbers]).tolist(), strict=True))

    def reader(self, number: int, mapped: bool) -> Read:
        if number not in self._readers:
            with self._lock:
                if number not in self._readers:
                    opening = cast(RandomAccessStore, self.store).open(self.shards[number], mapped)
                    self._readers[number] = self._opened.enter_context(opening)
        return self._readers[number]

    def close(self) -> None:
        self._readers.clear()
        self._opened.close()


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
