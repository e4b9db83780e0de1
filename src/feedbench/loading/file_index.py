"""The index of files that are read in place: each one's size in pixels, and the entry points of a JPEG file.

It is an entry of the cache, which all the processes of a node map. `records` has a row for each file, and `slots` grows
as files are first read. Neither is trusted: a row is compared with its file each time it is used, and the kernel checks
a slot. So a process may be killed at any moment, and a stale or torn part is simply made again.
"""

import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.digests import digest
from feedbench.errors import UserError, one_line
from feedbench.files import replacing
from feedbench.loading.cache import Cache, CacheError, CachePlace, Claim, Ledger
from feedbench.loading.pixels.kernel.truncation import survive_truncation
from feedbench.loading.pixels.spans import slot_bytes
from feedbench.loading.stores.mapping import FAULTS, map_file

INDEX_VERSION = 1
HEADER = ("format", "width", "height", "orientation")
RECORD = np.dtype(
    [
        ("key", "<u8"),  # Of the path, by which the index of a later listing finds this row.
        ("check", "<u8"),  # Of the header together with the file's size, times and inode; 0 in an empty row.
        ("offset", "<i8"),
        ("capacity", "<u4"),
        *zip(HEADER, ("i1", "<u4", "<u4", "u1"), strict=True),
    ]
)
_MOST_SHARE = 0.04
_RECORDS, _SLOTS = "records", "slots"
# The slots of files that were removed, or have grown, may take this much more than the others.
_MOST_WASTE = 0.1


def checks_of(records: np.ndarray, stats: np.ndarray) -> np.ndarray:
    mixed = np.zeros(len(records), np.uint64)
    for column in (
        *(stats[name] for name in ("size", "modified_ns", "changed_ns", "inode")),
        *map(records.__getitem__, HEADER),
    ):
        mixed = (mixed ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed | np.uint64(1)


def keys_of(files: Sequence[bytes]) -> np.ndarray:
    return np.array([zlib.crc32(file) << 32 | zlib.crc32(file[::-1]) for file in files], np.uint64)


def capacities_for(file_bytes: np.ndarray) -> np.ndarray:
    """With its row, a slot stays within a share of its file."""
    most = (file_bytes * _MOST_SHARE).astype(np.int64) - RECORD.itemsize
    return np.maximum(np.minimum(slot_bytes(file_bytes), most // 8 * 8), 0)


def _inside(records: np.ndarray, size: int) -> np.ndarray:
    """Each row's capacity, or 0 if its slot does not lie within so many bytes."""
    offsets, capacities = records["offset"], records["capacity"].astype(np.int64)
    return np.where((offsets >= 0) & (offsets <= size - capacities), capacities, 0)


class FileIndex:
    def __init__(
        self, place: CachePlace, family: str, listing: str, count: int, files: Callable[[], Sequence[bytes]]
    ) -> None:
        """`listing` is a digest of the files' paths. The index starts from that of another listing of the `family`."""
        self._prefix = f"index{INDEX_VERSION}-{digest(family)}-"
        self._key, self._family, self._count = self._prefix + listing, family, count
        self._records, self._slots = np.zeros(count, RECORD), np.zeros(0, np.uint8)
        self._cache: Cache | None = None
        self.growing = True
        with self._tolerating():
            cache = place.open(family)
            self._claim, self._folder = Claim(cache), cache.folder / self._key
            if not self._claim.hold({self._key: self._records.nbytes}):
                raise CacheError("cache_size has no room for it")
            survive_truncation([os.fsencode(self._folder)], FAULTS)
            with cache.ledger() as ledger:
                if not self._is_usable(ledger):
                    self._create(cache, ledger, files)
                self._records = map_file(self._folder / _RECORDS, writable=True).view(RECORD)
            self._cache = cache

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            self.growing = False
            _say_once(self._family, one_line(error).rstrip("."))

    def _is_usable(self, ledger: Ledger) -> bool:
        try:
            if (self._folder / _RECORDS).stat().st_size != self._records.nbytes:
                return False
            used = map_file(self._folder / _RECORDS).view(RECORD)["capacity"].sum(dtype=np.int64)
            wasteful = (self._folder / _SLOTS).stat().st_size > (1 + _MOST_WASTE) * used
            # Slots must not move under another process.
            return not wasteful or sum(self._key in own for own in ledger.claims.values()) > 1
        except FileNotFoundError:
            return False

    def _create(self, cache: Cache, ledger: Ledger, files: Callable[[], Sequence[bytes]]) -> None:
        """It takes over what the nearest index knows, which may be its own with too much waste."""
        records, source = np.zeros(self._count, RECORD), None
        relatives = [key for key in ledger.sizes if key.startswith(self._prefix)]
        relatives = [
            key for key in relatives if all((cache.folder / key / name).exists() for name in (_RECORDS, _SLOTS))
        ]
        keys, most, outdated = keys_of(files() if relatives else []), 0, False
        for key in relatives:
            theirs = np.fromfile(cache.folder / key / _RECORDS, RECORD)
            theirs = theirs[np.argsort(theirs["key"])][(theirs["key"] == 0).sum() :]
            if len(theirs):
                rows = theirs[np.minimum(theirs["key"].searchsorted(keys), len(theirs) - 1)]
                rows[rows["key"] != keys] = 0
                if (shared := int(np.count_nonzero(rows["key"]))) > most:
                    records, source, most, outdated = rows, key, shared, 2 * shared > len(theirs)
        with replacing(self._folder / _SLOTS) as slots:
            _take_slots(records, cache.folder / source / _SLOTS if source else None, slots)
            (self._folder / _RECORDS).unlink(missing_ok=True)
        if source and outdated and source not in ledger.claimed:
            cache.evict(ledger, source)
        if not cache.resize(ledger, self._key, records.nbytes + (self._folder / _SLOTS).stat().st_size):
            (self._folder / _SLOTS).unlink()
            raise CacheError(f"cache_size or the disk of {cache.folder} has no room for it")
        with replacing(self._folder / _RECORDS) as partial:
            partial.write_bytes(records.data)

    def records(self, positions: np.ndarray) -> np.ndarray:
        """A copy, which no other process changes."""
        rows: np.ndarray = self._records[positions]
        return rows

    def store(self, positions: np.ndarray, records: np.ndarray, capacities: np.ndarray) -> None:
        """Keeps the headers of these distinct files, and gives each a slot of that capacity where there is room."""
        for name in ("key", *HEADER, "check"):
            self._records[name][positions] = records[name]
        if not (self._cache and self.growing and capacities.any()):
            return
        with self._tolerating(), self._cache.ledger() as ledger, (self._folder / _SLOTS).open("r+b") as file:
            end = file.seek(0, os.SEEK_END)
            needy = capacities > _inside(self._records[positions], end)
            sizes = capacities[needy]
            if not self._cache.resize(ledger, self._key, self._records.nbytes + end + int(sizes.sum())):
                raise CacheError(f"cache_size or the disk of {self._cache.folder} has no room for more of it")
            # Written, since a write through the map into a hole fails on a full disk.
            file.write(bytes(int(sizes.sum())))
            file.flush()
            self._records["offset"][positions[needy]] = end + np.cumsum(sizes) - sizes
            self._records["capacity"][positions[needy]] = sizes

    def slots(self, positions: np.ndarray) -> tuple[np.ndarray, Any]:
        """For `Spans.slots`, and what keeps that memory alive."""
        records = self._records[positions]
        if self._cache and (_inside(records, len(self._slots)) < records["capacity"]).any():
            with self._tolerating():
                self._slots = map_file(self._folder / _SLOTS, writable=True)
        memory = self._slots
        capacities = _inside(records, len(memory))
        return np.stack([memory.ctypes.data + records["offset"] * (capacities > 0), capacities], axis=1), memory


def _take_slots(records: np.ndarray, source: Path | None, target: Path) -> None:
    """By a link where little of the source is waste, and else by copying. It mends the rows' offsets."""
    size = source.stat().st_size if source else 0
    records["capacity"] = capacities = _inside(records, size)
    if source and size <= (1 + _MOST_WASTE) * capacities.sum():
        try:
            target.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, target)
        return
    with target.open("wb") as file:
        if source:
            whole, kept = map_file(source), records[capacities > 0]
            spans = zip(kept["offset"].tolist(), kept["capacity"].tolist(), strict=True)
            file.writelines(whole.data[offset : offset + capacity] for offset, capacity in spans)
    records["offset"] = np.cumsum(capacities) - capacities


_told: set[str] = set()


def _say_once(family: str, reason: str) -> None:
    if family not in _told:
        _told.add(family)
        logging.getLogger("feedbench").warning(
            "feedbench: loading goes on more slowly, without a whole index: %s", reason
        )
