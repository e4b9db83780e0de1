"""One split of an export at a URL, read from the cache. engines/cached.py has its shards fetched as they are needed."""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from feedbench.errors import UserError
from feedbench.loading.cache import BOOKKEEPING_BYTES
from feedbench.loading.remote.catalogues import key_of
from feedbench.loading.remote.prefetching import Prefetcher
from feedbench.loading.remote.shards import CachedShards
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.protocol import Read
from feedbench.units import format_bytes

# A batch can lie across two shards.
_LEAST_SLOTS = 2


class CachedExport(ExportSamples):
    """Its shards come and go. An evicted shard frees its part of the disk only once it is closed."""

    def __init__(self, cached: CachedShards, options: dict[str, Any] | None = None) -> None:
        """The catalogues must be in the cache: see `prepare`."""
        super().__init__(cached.catalogues.folder, cached.split.name, options)
        self.cached, self.source = cached, str(cached.split.url)
        self._all: Prefetcher | None = None
        """Holds every shard, for a reader that cannot take them one by one."""
        self._needs_all = self._by_extents = False

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_all": None}

    @property
    def fetched_bytes(self) -> int:
        return self.cached.split.fetched_bytes

    @property
    def slots(self) -> int | None:
        """How many shards `cache_size` has room for, or None if the whole export fits. It shapes an epoch's order."""
        cached = self.cached
        # The other splits count, so that validating does not evict what the next epoch needs.
        everything = [entry for entries in cached.split.description.splits.values() for entry in entries]
        catalogues = cached.catalogues.bytes * (sum(entry.samples for entry in everything) / len(self) - 1)
        if sum(entry.bytes + BOOKKEEPING_BYTES for entry in everything) + catalogues <= cached.room_bytes:
            return None
        return max(min(_LEAST_SLOTS, len(self.shards)), int(cached.room_bytes // max(_sizes(cached))))

    def fetch_all(self, reader: str = "a map-style dataset", cure: str = "iterate over open_loader") -> None:
        """`reader` is what needs them all, for the message if they do not fit."""
        what = f"all shards, since {reader} cannot take them one by one"
        _require_room(self.cached, sum(_sizes(self.cached)), what, cure)
        self._needs_all = True
        self.check(0, 1)

    def check(self, rank: int, world_size: int) -> bool:
        cached, numbers, before = self.cached, range(len(self.shards)), self._all
        cached.catalogues.hold()
        if not self._needs_all or (before and not any(map(cached.damage, numbers))):
            return False
        prefetcher = Prefetcher(cached, numbers)
        weakref.finalize(self, prefetcher.close)
        prefetcher.hold(numbers)
        self._all = prefetcher
        if before:
            before.close()
        return before is not None

    def check_one(self, position: int) -> None:
        if self._all is None:
            self.fetch_all()

    def read_by_position(self) -> None:
        """A stream whose samples are ranges of its files needs no library, and so no order."""
        if self.kind.streams:
            self.kind, self._by_extents = replace(self.kind, access="indexed"), True
            self.access = self.kind.ways
            self.close()

    def reader(self, number: int, mapped: bool) -> Read:
        return super().reader(number, mapped or self._by_extents)

    def locate(self, positions: np.ndarray) -> list[tuple[int, int]]:
        if get_worker_info():  # A worker process is not told which shards are finished.
            for number in [number for number in self._readers if not self.shards[number].path.exists()]:
                self.release(number)
        return super().locate(positions)


def _sizes(cached: CachedShards) -> list[int]:
    return [entry.bytes + BOOKKEEPING_BYTES for entry in cached.split.entries]


def _require_room(cached: CachedShards, needed: int, what: str, cure: str) -> None:
    split, size = cached.split, cached.cache.size
    if size is not None and needed > cached.room_bytes:
        if split.kind.one_file:
            what, cure = f"the {split.description.store} store's one shard", "export to hdf5_packed"
        least = format_bytes(1.01 * (needed + size - cached.room_bytes))
        raise UserError(
            f"{split.url}: cache_size is {format_bytes(size)}, and the cache must hold the catalogues and {what}; "
            f"raise it to {least}, or {cure}."
        )


def prepare(cached: CachedShards) -> None:
    """Refuses a cache that is too small, clears its disk, and fetches the catalogues."""
    sizes, splits = _sizes(cached), cached.split.description.splits
    least = min(sum(sizes), _LEAST_SLOTS * max(sizes))
    _require_room(cached, least, "two of its shards", "export with a lower export.shard_samples")
    cached.catalogues.hold()
    own = [key_of(entry) for entries in splits.values() for entry in entries]
    cached.cache.clear_disk(cached.sizes(range(len(sizes))), spared=own)
