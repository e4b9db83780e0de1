"""One split of an export at a URL, as entries of the cache: one for its catalogues, and one for each shard."""

import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from feedbench.buckets import ChangedObjectError, MissingObjectError, Url
from feedbench.digests import digest, readable
from feedbench.errors import UserError, one_line
from feedbench.files import sha256, write_json
from feedbench.loading.defaults import read_recommended
from feedbench.loading.integrity import damage_of
from feedbench.loading.remote.cache import BOOKKEEPING_BYTES, Cache, Claim
from feedbench.loading.remote.location import SHARDS_FROM, read_shards_from
from feedbench.loading.stores import STORES
from feedbench.loading.stores.columns import COLUMNS, columns_file
from feedbench.loading.stores.dataset import (
    DESCRIPTION,
    LOADER_SETTINGS,
    Description,
    ShardEntry,
    read_catalogue,
    read_description,
)
from feedbench.units import format_bytes

_SMALL_REQUESTS, _LARGE_REQUESTS = 32, 8
# A shard is fetched in several ranges at once, so that the first is whole early and does not share the link with many.
_RANGES_PER_SHARD, _LEAST_RANGE_BYTES, _MOST_RANGE_BYTES = 4, 2**21, 2**24
_SUMS = "sums.json"
_counting = threading.Lock()


def _leaves_its_folder(name: str) -> bool:
    return name.startswith("/") or ".." in PurePosixPath(name).parts


class Mirror:
    def __init__(self, url: Url, split: str | None, cache: Cache) -> None:
        self.url, self.cache, self.fetched_bytes = url, cache, 0
        self._claim: Claim | None = None
        self._holder = url
        """The export in which the shards and their catalogues lie."""
        names = (DESCRIPTION, LOADER_SETTINGS, COLUMNS, SHARDS_FROM)
        with ThreadPoolExecutor(len(names)) as pool:
            texts = dict(zip(names, pool.map(self._read_if_there, names), strict=True))
        self._texts = {name: text for name, text in texts.items() if text is not None}
        self.description, self.split, other = self._parsed(split)
        self.kind, self.entries = STORES[self.description.store], self.description.splits[self.split]
        paths = (name for entry in self.entries for name in (entry.name, entry.path))
        self._refuse_paths([self.split, other or "", *paths])
        self._holder = url.parent / other if other else url
        self.keys = [f"{readable(entry.name)}-{digest(entry.sha256)}" for entry in self.entries]
        # The description in the cache tells the readers where the cache has each shard.
        self._cached = [
            replace(entry, path=f"../{key}/{entry.path}") for entry, key in zip(self.entries, self.keys, strict=True)
        ]
        described = json.loads(self._texts[DESCRIPTION])
        described["splits"] = {name: [] for name in self.description.splits}
        described["splits"][self.split] = [vars(entry) for entry in self._cached]
        self._texts[DESCRIPTION] = json.dumps(described).encode()
        self._key = f"{readable(url.name)}-{digest([text.hex() for text in self._texts.values()])}"
        self.folder = cache.folder / self._key
        """It reads like an export, in which a shard is there only while it is claimed."""
        self._listed = [entry.catalogue for entry in self.entries]
        self._listed += [columns_file(Path(), self.split).name] if COLUMNS in self._texts else []
        self.catalogue_bytes = cache.reserved_bytes(self._key) or self._size_of_catalogues()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_claim": None}

    def _at(self, name: str) -> Url:
        return (self.url if name.endswith(columns_file(Path(), "").name) else self._holder) / name

    def _read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        data = self._at(name).read(start, size)
        with _counting:
            self.fetched_bytes += len(data)
        return data

    def _read_if_there(self, name: str) -> bytes | None:
        try:
            return self._read(name)
        except MissingObjectError as error:
            if name == DESCRIPTION and "or object" not in str(error):
                raise
            return None

    def _parsed(self, split: str | None) -> tuple[Description, str, str | None]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for name, text in self._texts.items():
                (folder / name).write_bytes(text)
            try:
                description, _ = read_description(folder), read_recommended(folder)
                return description, description.split_named(split, folder), read_shards_from(folder)
            except UserError as error:
                raise UserError(str(error).replace(scratch, str(self.url))) from None

    def _refuse_paths(self, names: Iterable[str]) -> None:
        for name in filter(_leaves_its_folder, names):
            raise UserError(f'{self.url} is damaged: it names the file "{name}" outside itself; export it again.')

    def _changed(self, name: str, damage: str) -> ChangedObjectError:
        return ChangedObjectError(f"{self._at(name)}: changed since the export: {damage}. Run the export target again.")

    def _size_of_catalogues(self) -> int:
        with ThreadPoolExecutor(_SMALL_REQUESTS) as pool:
            found = list(pool.map(lambda name: self._at(name).info(), self._listed))
        if None in found:
            raise self._changed(self._listed[found.index(None)], "it is missing")
        sums = sum(len(name) + 80 for name in (*self._listed, *self._texts))
        return sum(each.size for each in found if each) + sum(map(len, self._texts.values())) + sums

    def room_bytes(self) -> float:
        """What the cache has for shards."""
        size = self.cache.size
        return float("inf") if size is None else size - self.catalogue_bytes - BOOKKEEPING_BYTES

    def sizes(self, numbers: Iterable[int]) -> dict[str, int]:
        return {self.keys[number]: self.entries[number].bytes for number in numbers}

    def hold_catalogues(self) -> None:
        """They stay in `folder` as long as this object lives."""
        if self._claim and self._claim.process == os.getpid() and (self.folder / _SUMS).exists():
            return
        claim = Claim(self.cache)
        if not claim.hold({self._key: self.catalogue_bytes}):
            raise UserError(
                f"{self.url}: the cache in {self.cache.folder} has no room for the "
                f"{format_bytes(self.catalogue_bytes)} of its catalogues; raise cache_size."
            )
        with self.cache.filling(self._key):
            if not self._catalogues_intact():
                (self.folder / _SUMS).unlink(missing_ok=True)
                with ThreadPoolExecutor(_SMALL_REQUESTS) as pool:
                    list(pool.map(self._fetch_listed, [*self._listed, *self._texts]))
                write_json(self.folder / _SUMS, self._sums())
        self._claim = claim

    def _sums(self) -> dict[str, str]:
        return {name: sha256(self.folder / name) for name in (*self._listed, *self._texts)}

    def _catalogues_intact(self) -> bool:
        with suppress(OSError, ValueError):
            return bool(json.loads((self.folder / _SUMS).read_bytes()) == self._sums())
        return False

    def _fetch_listed(self, name: str) -> None:
        data, file = self._texts[name] if name in self._texts else self._read(name), self.folder / name
        if not (file.exists() and file.read_bytes() == data):
            file.unlink(missing_ok=True)  # Another process may have it mapped.
            file.write_bytes(data)
        if name.endswith(".npz"):
            try:
                read_catalogue(file)
            except Exception as error:  # A damaged archive raises many kinds.
                raise self._changed(name, f"it cannot be read ({one_line(error)})") from None

    def requests(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_SMALL_REQUESTS if self.kind.file_per_sample else _LARGE_REQUESTS, "feedbench-fetch")

    @property
    def shards_at_once(self) -> int:
        """Enough to keep the requests busy while a shard is being checked."""
        ranges = min(len(self._ranges(entry.bytes)) for entry in self.entries)
        return 2 if self.kind.file_per_sample else 1 + -(-_LARGE_REQUESTS // ranges)

    @staticmethod
    def _ranges(size: int) -> range:
        return range(0, max(size, 1), min(max(-(-size // _RANGES_PER_SHARD), _LEAST_RANGE_BYTES), _MOST_RANGE_BYTES))

    def _objects(self, entry: ShardEntry) -> Mapping[str, int]:
        """The names and sizes of a shard's files."""
        objects = {entry.path: entry.bytes}
        if self.kind.file_per_sample:
            rows = read_catalogue(self.folder / entry.catalogue, ("key", "nbytes"))
            names = (f"{entry.path}/{key.decode()}" for key in rows["key"].tolist())
            objects = dict(zip(names, rows["nbytes"].tolist(), strict=True))
        elif self.kind.one_file and (below := self._at(entry.path).objects()):
            objects = {f"{entry.path}/{name}": found.size for name, found in below.items()}
        self._refuse_paths(objects)
        if (size := sum(objects.values())) != entry.bytes:
            raise self._changed(entry.path, f"it has {size:,} bytes, and should have {entry.bytes:,}")
        return objects

    def _fetch_range(self, folder: Path, name: str, start: int, size: int) -> None:
        try:
            data = self._read(name, start, size)
        except MissingObjectError:
            raise self._changed(name, "it is missing") from None
        except UserError as error:
            if not start or "range" not in str(error).lower():
                raise
            data = b""
        if len(data) != size:
            raise self._changed(name, "it is cut short")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:  # noqa: PTH123
            file.seek(start)
            file.write(data)

    def damage(self, number: int) -> str | None:
        """Of the shard in the cache. Its files are read only if they were touched since the last check."""
        return damage_of(self.folder, self.description.store, self._cached[number])

    def fill(self, number: int, requests: Executor) -> bool:
        """Fetches and checks a reserved shard, unless it is there or another does so. False if it was evicted."""
        entry, folder = self.entries[number], self.cache.folder / self.keys[number]
        with self.cache.filling(self.keys[number]) as reserved:
            if not reserved or not self.damage(number):
                return reserved
            shutil.rmtree(folder / entry.path, ignore_errors=True)
            (folder / entry.path).unlink(missing_ok=True)
            ranges = [
                (name, start, min(starts.step, size - start))
                for name, size in self._objects(entry).items()
                for starts in [self._ranges(size)]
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
                (self.folder / _SUMS).unlink(missing_ok=True)  # The checksum covers the catalogue as well.
                raise self._changed(entry.path, damage)
        return True
