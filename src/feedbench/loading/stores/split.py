"""One split of a converted dataset, and the one place where its shards are opened and closed."""

import os
import resource
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, cast

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.loading.pixels.spans import Spans
from feedbench.loading.stores import MOST_OPEN_SHARDS, STORES, load_store
from feedbench.loading.stores.arrays import MappedArrays
from feedbench.loading.stores.dataset import read_catalogue, read_description
from feedbench.loading.stores.locks import LIBRARY_LOCK
from feedbench.loading.stores.mapping import MappedSamples
from feedbench.loading.stores.protocol import Read, Shard

_COLUMNS = {"index": np.int64, "class_id": np.int64, "width": np.int32, "height": np.int32, "format": np.bytes_}
# A process may have about 65,000 maps.
_MOST_MAPS = 16384


def _close(opened: ExitStack) -> None:
    with LIBRARY_LOCK:
        opened.close()


class _OpenShard:
    """Closes when its last reader lets go, so that no thread's shard is closed under it."""

    def __init__(self, opened: ExitStack, read: Read) -> None:
        self._read = read
        weakref.finalize(self, _close, opened)

    def __call__(self, position: int, /) -> np.ndarray:
        return self._read(position)

    def many(self, positions: list[int]) -> list[np.ndarray]:
        return list(self._read.many(positions))  # type: ignore[attr-defined]


class StoredSplit:
    """Numbers the samples through the shards. Each process opens a shard when it first reads from it."""

    def __init__(self, folder: Path, split: str | None = None, options: dict[str, Any] | None = None) -> None:
        self.description = description = read_description(folder)
        self.folder, self.name, self._options = folder, description.split_named(split, folder), options or {}
        self.store = load_store(description.store)
        self.kind = STORES[description.store]
        self.shards, columns = [], []
        for entry in description.splits[self.name]:
            catalogue = folder / entry.catalogue
            self.shards.append(Shard(folder / entry.path, MappedArrays(catalogue), description.classes, self._options))
            read = read_catalogue(catalogue, tuple(_COLUMNS))
            columns.append([read[name].astype(kind, copy=False) for name, kind in _COLUMNS.items()])
        self.starts = np.cumsum([0, *(len(each[0]) for each in columns)])
        self.indices, self.labels, self.widths, self.heights, self.formats = map(
            np.concatenate, zip(*columns, strict=True)
        )
        self._most_open = 1 if self.kind.streams else _room_for_shards(len(self.shards))
        self.close()

    def close(self) -> None:
        """A shard that is being read closes once that read ends."""
        self._process = os.getpid()
        self._readers: dict[int, Read] = {}
        self._maps: dict[int, np.ndarray] = {}
        self._spans: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}, "_maps": {}, "_spans": None}

    def __len__(self) -> int:
        return len(self.indices)

    def files(self) -> list[Path]:
        return [file for shard in self.shards for file in self.store.files(shard)]

    def locate(self, positions: np.ndarray) -> list[tuple[int, int]]:
        """Each position's shard, and its place there."""
        numbers = self.starts.searchsorted(positions, "right") - 1
        return list(zip(numbers.tolist(), (positions - self.starts[numbers]).tolist(), strict=True))

    def paths(self, positions: np.ndarray) -> list[str]:
        """In the source."""
        return [self.shards[number].catalogue["path"][place].decode() for number, place in self.locate(positions)]

    def block_edges(self) -> np.ndarray:
        """The first position of each block that a stream reads as a whole, and then the number of samples."""
        runs = zip(self.starts, self.starts[1:], strict=False)
        blocks = [np.arange(start, stop, self.store.block_samples(stop - start)) for start, stop in runs]
        return np.concatenate([*blocks, [len(self)]])

    def reader(self, number: int, mapped: bool) -> Read:
        if self._process != os.getpid():  # A forked worker would share its parent's place in each open file.
            self.close()
        if (read := self._readers.get(number)) is None:
            with LIBRARY_LOCK:
                readers = self._readers
                if (read := readers.get(number)) is None:
                    if len(readers) >= self._most_open:
                        del readers[next(iter(readers))]
                    opened = ExitStack()
                    own = opened.enter_context(self.store.open(self.shards[number], mapped))
                    read = readers[number] = _OpenShard(opened, own)
        return read

    def read(self, position: int, mapped: bool = False) -> np.ndarray:
        number = int(self.starts.searchsorted(position, "right")) - 1
        place = position - int(self.starts[number])
        with self.naming(number, place):
            return self.reader(number, mapped)(place)

    def read_each(self, positions: np.ndarray, mapped: bool) -> Iterator[np.ndarray]:
        for number, run in groupby(self.locate(positions), itemgetter(0)):
            read, places = cast(_OpenShard, self.reader(number, mapped)), [place for _, place in run]
            yield from read.many(places) if self.kind.takes_many else map(read, places)

    @contextmanager
    def naming(self, number: int, place: int | None = None) -> Iterator[None]:
        """Turns a failure to read into an error that names the shard."""
        try:
            yield
        except Exception as error:  # Each container's library has its own kinds.
            where = f"{self.shards[number].path}" + ("" if place is None else f", sample {place}")
            raise UserError(f"{where}: cannot be read ({one_line(error)}).") from error

    def spans(self, positions: np.ndarray) -> Spans | None:
        """Where these samples lie, if they can be read without the container's library."""
        if self.kind.file_per_sample:
            located, shards = self.locate(positions), self.shards
            roots = {number: bytes(shards[number].path) + b"/" for number in dict(located)}
            names = [roots[number] + shards[number].catalogue["key"][place] for number, place in located]
            paths = np.array(names, f"S{max(map(len, names), default=0) + 1}")
            addresses = paths.ctypes.data + paths.itemsize * np.arange(len(paths))
            return Spans(addresses, np.zeros_like(addresses), paths, files=True)
        if not self.kind.contiguous or len(self.shards) > _MOST_MAPS:
            return None
        if self._spans is None:
            self._spans = np.zeros((2, len(self)), np.int64)
        (addresses, lengths), maps, uncached = self._spans, self._maps, bool(self._options.get("uncached"))
        unmapped = positions[addresses[positions] == 0]
        for number in set((self.starts.searchsorted(unmapped, "right") - 1).tolist()):
            shard, own = self.shards[number], slice(*self.starts[number : number + 2])
            with self.naming(number):
                starts, stops = self.store.extents(shard)
                mapped = MappedSamples(shard.path, starts, stops, uncached)
                maps.setdefault(number, mapped.whole)
                lengths[own], addresses[own] = stops - starts, maps[number].ctypes.data + starts
        return Spans(addresses[positions], lengths[positions], maps, uncached=uncached)


def _room_for_shards(count: int) -> int:
    """How many may be open at once: a quarter of the process's descriptors, whose soft limit is raised if need be."""
    wanted = 4 * min(count, MOST_OPEN_SHARDS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, wanted // 4)
