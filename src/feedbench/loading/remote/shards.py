"""Downloads a split's shards into their entries of the cache, and has each one checked."""

import os
import shutil
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from pathlib import Path

from feedbench.buckets import ChangedObjectError, MissingObjectError
from feedbench.loading.cache import BOOKKEEPING_BYTES, Cache
from feedbench.loading.integrity import damage_of
from feedbench.loading.remote.catalogues import Catalogues, key_of
from feedbench.loading.remote.split import SMALL_REQUESTS, RemoteSplit
from feedbench.loading.stores.dataset import ShardEntry, read_catalogue

_LARGE_REQUESTS = 8
# A shard is fetched in several ranges at once, so that the first is whole early and does not share the link with many.
_RANGES_PER_SHARD, _LEAST_RANGE_BYTES, _MOST_RANGE_BYTES = 4, 2**21, 2**24


def _ranges(size: int) -> range:
    return range(0, max(size, 1), min(max(-(-size // _RANGES_PER_SHARD), _LEAST_RANGE_BYTES), _MOST_RANGE_BYTES))


class CachedShards:
    def __init__(self, split: RemoteSplit, cache: Cache) -> None:
        self.split, self.cache, self.catalogues = split, cache, Catalogues(split, cache)
        self.keys = list(map(key_of, split.entries))

    @property
    def room_bytes(self) -> float:
        """What `cache_size` leaves for shards, whatever the cache or the disk hold."""
        size = self.cache.size
        return float("inf") if size is None else size - self.catalogues.bytes - BOOKKEEPING_BYTES

    def sizes(self, numbers: Iterable[int]) -> dict[str, int]:
        return {self.keys[number]: self.split.entries[number].bytes for number in numbers}

    def requests(self) -> ThreadPoolExecutor:
        at_once = SMALL_REQUESTS if self.split.kind.file_per_sample else _LARGE_REQUESTS
        return ThreadPoolExecutor(at_once, "feedbench-fetch")

    @property
    def shards_at_once(self) -> int:
        """Enough to keep the requests busy while a shard is being checked."""
        ranges = min(len(_ranges(entry.bytes)) for entry in self.split.entries)
        return 2 if self.split.kind.file_per_sample else 1 + -(-_LARGE_REQUESTS // ranges)

    def _objects(self, entry: ShardEntry) -> Mapping[str, int]:
        """The names and sizes of a shard's files."""
        split, objects = self.split, {entry.path: entry.bytes}
        if split.kind.file_per_sample:
            rows = read_catalogue(self.catalogues.folder / entry.catalogue, ("key", "nbytes"))
            names = (f"{entry.path}/{key.decode()}" for key in rows["key"].tolist())
            objects = dict(zip(names, rows["nbytes"].tolist(), strict=True))
        elif split.kind.one_file and not split.kind.contiguous:
            objects = split.objects_in(entry)
        split.refuse_paths(objects)
        if (size := sum(objects.values())) != entry.bytes:
            raise split.changed(entry.path, f"it has {size:,} bytes, and should have {entry.bytes:,}")
        return objects

    def _fetch_range(self, folder: Path, name: str, start: int, size: int) -> None:
        try:
            data = self.split.read(name, start, size)
        except MissingObjectError:
            raise self.split.changed(name, "it is missing") from None
        except ChangedObjectError:  # The range starts past its end.
            data = b""
        if len(data) != size:
            raise self.split.changed(name, "it is cut short")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:  # noqa: PTH123
            file.seek(start)
            file.write(data)

    def damage(self, number: int) -> str | None:
        """Of the shard in the cache. Its files are read only if they were touched since the last check."""
        return damage_of(self.catalogues.folder, self.split.description.store, self.catalogues.entries[number])

    def fill(self, number: int, requests: Executor) -> bool:
        """Fetches and checks a reserved shard, unless it is there or another does so. False if it was evicted."""
        entry, folder = self.split.entries[number], self.cache.folder / self.keys[number]
        with self.cache.filling(self.keys[number]) as reserved:
            if not reserved or not self.damage(number):
                return reserved
            shutil.rmtree(folder / entry.path, ignore_errors=True)
            (folder / entry.path).unlink(missing_ok=True)
            ranges = [
                (name, start, min(starts.step, size - start))
                for name, size in self._objects(entry).items()
                for starts in [_ranges(size)]
                for start in starts
            ]
            parts: list[Future[None]] = []
            try:
                parts.extend(requests.submit(self._fetch_range, folder, *each) for each in ranges)
                for part in parts:
                    part.result()
            finally:
                # The entry stays locked, and so keeps its room, until nothing writes to it.
                wait([part for part in parts if not part.cancel()])
            if damage := self.damage(number):
                self.catalogues.distrust()  # The checksum covers the catalogue as well.
                raise self.split.changed(entry.path, damage)
        return True
