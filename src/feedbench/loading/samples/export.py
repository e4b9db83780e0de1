"""One split of a converted dataset, and the one place where its shards are opened and closed."""

import hashlib
import json
import os
import resource
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, cast

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.integrity import ShardGuard
from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.spans import Spans, spans_of_paths
from feedbench.loading.samples.protocol import FOREIGN, Pictures, Samples
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK, Boxes
from feedbench.loading.stores import MOST_OPEN_SHARDS, STORES, load_store
from feedbench.loading.stores.arrays import MappedArrays
from feedbench.loading.stores.columns import COLUMNS, SOURCE_SIZE, Columns, read_columns
from feedbench.loading.stores.dataset import read_catalogue, read_description
from feedbench.loading.stores.locks import LIBRARY_LOCK
from feedbench.loading.stores.mapping import map_ranges
from feedbench.loading.stores.protocol import Read, Shard

_COLUMNS = {"index": np.int64, "class_id": np.int64, "width": np.int32, "height": np.int32, "format": np.bytes_}
# A process may have about 65,000 maps.
_MOST_MAPS = 16384


def _may_map() -> bool:
    """Only the kernel keeps the process alive if a mapped file is overwritten."""
    return bool(binding.load_kernel())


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


class ExportSamples(Samples):
    """Numbers the samples through the shards. Each process opens a shard when it first reads from it."""

    def __init__(
        self,
        folder: Path,
        split: str | None = None,
        options: dict[str, Any] | None = None,
        guard: ShardGuard | None = None,
    ) -> None:
        self.description = description = read_description(folder)
        self.folder, self.name, self._options = folder, description.split_named(split, folder), options or {}
        self.store = load_store(description.store)
        self.kind = STORES[description.store]
        self.source, self.classes, self._guard = str(folder), description.classes, guard
        self.access, self.forkable = self.kind.ways, self.kind.forkable
        self.shards, columns = [], []
        for entry in description.splits[self.name]:
            catalogue = folder / entry.catalogue
            self.shards.append(
                Shard(folder / entry.path, MappedArrays(catalogue, _may_map()), description.classes, self._options)
            )
            read = read_catalogue(catalogue, tuple(_COLUMNS))
            columns.append([read[name].astype(kind, copy=False) for name, kind in _COLUMNS.items()])
            columns[-1].append(self.shards[-1].catalogue.get("orientation", np.ones(entry.samples, np.uint8)))
        self.starts = np.cumsum([0, *(len(each[0]) for each in columns)])
        self.indices, self.labels, self.widths, self.heights, self.formats, self.orientations = map(
            np.concatenate, zip(*columns, strict=True)
        )
        if (self.orientations > 1).any():  # FFCV and DALI would deliver such photographs on their sides.
            self.source += " (with photographs to turn)" * bool({"ffcv", "dali"} & set(self.access))
            self.access = tuple("indexed" if way == "ffcv" else way for way in self.access if way != "dali")
        self._room = _room_for_shards(len(self.shards))
        self.close()

    def close(self) -> None:
        """A shard that is being read closes once that read ends."""
        self._process = os.getpid()
        self._readers: dict[int, Read] = {}
        self._maps: dict[int, np.ndarray] = {}
        self._spans: np.ndarray | None = None
        self._reading = threading.Semaphore(self._room)
        """A thread that is reading keeps its shard open, beside those in `_readers`."""

    def release(self, number: int) -> None:
        """Closes one shard. Batches that are planned already keep the maps that they had."""
        self._readers.pop(number, None)
        self._maps = {other: whole for other, whole in self._maps.items() if other != number}
        if self._spans is not None:
            self._spans[:, self.starts[number] : self.starts[number + 1]] = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}, "_maps": {}, "_spans": None, "_reading": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.close()

    @property
    def fingerprint(self) -> str:
        sums = (entry.sha256 for entry in self.description.splits[self.name])
        return hashlib.sha256("".join(sums).encode()).hexdigest()[:16]

    def check(self, rank: int, world_size: int) -> bool:
        return bool(self._guard and self._guard.check(rank, world_size))

    def changed(self, positions: np.ndarray) -> bool:
        numbers = self.starts.searchsorted(positions, "right") - 1
        return bool(self._guard and self._guard.changed(numbers, lambda: self._sample_files(positions)))

    def _sample_files(self, positions: np.ndarray) -> list[bytes]:
        located, shards = self.locate(positions), self.shards
        roots = {number: bytes(shards[number].path) + b"/" for number in dict(located)}
        return [roots[number] + shards[number].catalogue["key"][place] for number, place in located]

    def files(self) -> list[Path]:
        return [file for shard in self.shards for file in self.store.files(shard)]

    def locate(self, positions: np.ndarray) -> list[tuple[int, int]]:
        """Each position's shard, and its place there."""
        numbers = self.starts.searchsorted(positions, "right") - 1
        return list(zip(numbers.tolist(), (positions - self.starts[numbers]).tolist(), strict=True))

    def paths(self, positions: np.ndarray) -> list[str]:
        return [self.shards[number].catalogue["path"][place].decode() for number, place in self.locate(positions)]

    def block_edges(self) -> np.ndarray:
        runs = zip(self.starts, self.starts[1:], strict=False)
        blocks = [np.arange(start, stop, self.store.block_samples(stop - start)) for start, stop in runs]
        return np.concatenate([*blocks, [len(self)]])

    def reader(self, number: int, mapped: bool) -> Read:
        if (read := self._readers.get(number)) is None:
            with LIBRARY_LOCK:
                readers = self._readers
                if (read := readers.get(number)) is None:
                    if len(readers) >= (1 if self.kind.streams else self._room):
                        del readers[next(iter(readers))]
                    opened = ExitStack()
                    own = opened.enter_context(self.store.open(self.shards[number], mapped))
                    read = readers[number] = _OpenShard(opened, own)
        return read

    def pictures(self, positions: np.ndarray, mapped: bool) -> Pictures:
        known, forms = {b"ppm": binding.RAW, b"y4m": binding.YUV, b"jpg": binding.JPEG}, self.formats[positions]
        numbers = np.select([forms == form for form in known], list(known.values()), FOREIGN)
        rows = np.stack(
            [numbers, self.widths[positions], self.heights[positions], self.orientations[positions]], 1, dtype=int
        )
        return Pictures(rows, self.spans(positions) if mapped and binding.load_kernel() else None)

    def read(self, positions: np.ndarray, mapped: bool) -> Iterator[np.ndarray]:
        if self._process != os.getpid():  # A forked worker would share its parent's place in each open file.
            self.close()
            if self._guard:
                self._guard.take_signal()
        for number, run in groupby(self.locate(positions), itemgetter(0)):
            places = [place for _, place in run]
            for some in [places] if self.kind.takes_many else ([place] for place in places):
                with self.naming(number, some[0] if len(some) == 1 else None), self._reading:
                    read = cast(_OpenShard, self.reader(number, mapped))
                    contents = read.many(some) if self.kind.takes_many else [read(some[0])]
                    del read  # A shard stays open as long as anything refers to it.
                yield from contents

    def decode(self, position: int, content: np.ndarray, shrink: int = 1) -> np.ndarray:
        width, height = int(self.widths[position]), int(self.heights[position])
        return decode_picture(content, self.formats[position], width, height, shrink, int(self.orientations[position]))

    def unreadable(self, position: int, cause: str) -> UserError:
        ((number, place),) = self.locate(np.array([position]))
        return UserError(f"{self.shards[number].path}, sample {place}: cannot be read ({cause}).")

    @property
    def moving(self) -> Sequence[str]:
        held = self.shards[0].catalogue if self.shards else ()
        return [MASK] * ("masks" in held) + [BOXES, BOX_LABELS] * ("boxes" in held)

    @property
    def box_classes(self) -> Sequence[str]:
        return self.description.box_classes

    def _runs(self, positions: np.ndarray, name: str, ends: str) -> Iterator[np.ndarray]:
        for number, place in self.locate(positions):
            catalogue = self.shards[number].catalogue
            yield catalogue[name][catalogue[ends][place - 1] if place else 0 : catalogue[ends][place]]

    def masks(self, positions: np.ndarray, pictures: Pictures) -> Iterator[np.ndarray]:
        return self._runs(positions, "masks", "mask_ends")

    def boxes(self, positions: np.ndarray, pictures: Pictures) -> Boxes:
        corners, labels = (list(self._runs(positions, name, "box_ends")) for name in ("boxes", "box_labels"))
        return Boxes(
            np.concatenate(corners), np.concatenate(labels), np.array(list(map(len, labels))), self.box_classes
        )

    @cached_property
    def _columns(self) -> tuple[Columns, MappedArrays] | None:
        columns = read_columns(self.folder)
        return (columns, columns.arrays(self.folder, self.name, _may_map())) if columns else None

    @property
    def columns(self) -> Sequence[str]:
        return list(self._columns[0].kept) if self._columns else ()

    def column(self, name: str, positions: np.ndarray) -> Any:
        assert self._columns
        columns, arrays = self._columns
        number, layout = list(columns.kept).index(name), columns.kept[name]
        values = arrays[f"values{number}"]
        if layout == "array":
            return values[positions]
        starts, lengths = (arrays[f"{part}{number}"][positions].tolist() for part in ("starts", "lengths"))
        runs = zip(starts, lengths, strict=True)
        if layout == "json":
            text = values.data
            return json.loads(b"[%b]" % b",".join([text[start : start + size] for start, size in runs]))
        return [values[start : start + size].copy() if size >= 0 else None for start, size in runs]

    def source_scales(self, positions: np.ndarray) -> np.ndarray:
        if self._columns:
            stored = np.stack([self.widths[positions], self.heights[positions]], axis=1)
            return np.asarray(self._columns[1][SOURCE_SIZE][positions] / stored)
        if not parse_encoding(self.description.encoding).keeps_pixels:
            raise UserError(
                f"{self.folder}: crop needs the pictures' sizes in the source, and this export has no {COLUMNS}. Run "
                "the export target again, which adds that and writes no picture again."
            )
        return super().source_scales(positions)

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
            return spans_of_paths(self._sample_files(positions))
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
                maps.setdefault(number, map_ranges(shard.path, starts, stops, uncached))
                lengths[own], addresses[own] = stops - starts, maps[number].ctypes.data + starts
        return Spans(addresses[positions], lengths[positions], maps, uncached=uncached)


def _room_for_shards(count: int) -> int:
    """How many may stay open: a quarter of the process's descriptors, whose soft limit is raised if need be."""
    wanted = 4 * min(count, MOST_OPEN_SHARDS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, wanted // 4)
