"""A split's JSON files and catalogues as one entry of the cache, which reads like an export on a disk."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from feedbench.digests import digest, readable
from feedbench.errors import UserError, one_line
from feedbench.files import sha256, write_json
from feedbench.loading.cache import Cache, Claim
from feedbench.loading.remote.split import SMALL_REQUESTS, RemoteSplit
from feedbench.loading.stores.dataset import DESCRIPTION, ShardEntry, read_catalogue
from feedbench.units import format_bytes

_SUMS = "sums.json"


def key_of(entry: ShardEntry) -> str:
    """A shard's entry of the cache. Exports with the same shard share it."""
    return f"{readable(entry.name)}-{digest(entry.sha256)}"


class Catalogues:
    def __init__(self, split: RemoteSplit, cache: Cache) -> None:
        self._split, self._cache = split, cache
        self._claim: Claim | None = None
        self.entries = [replace(entry, path=f"../{key_of(entry)}/{entry.path}") for entry in split.entries]
        """The shards, where the cache has them while they are claimed."""
        splits = {name: self.entries if name == split.name else [] for name in split.description.splits}
        described = json.dumps(replace(split.description, splits=splits).document()).encode()
        self._documents = split.documents | {DESCRIPTION: described}
        self._names = [*split.catalogues, *self._documents]
        self._key = f"{readable(split.url.name)}-{digest([content.hex() for content in self._documents.values()])}"
        self.folder = cache.folder / self._key
        # The order of an epoch depends on this. The key covers all that it is made of, so every node finds the same.
        self.bytes = cache.reserved_bytes(self._key) or self._needed_bytes()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_claim": None}

    def _needed_bytes(self) -> int:
        sizes = [*self._split.sizes(self._split.catalogues).values(), *map(len, self._documents.values())]
        return sum(sizes) + sum(len(name) + 80 for name in self._names)

    def hold(self) -> None:
        """They stay in `folder` as long as this object lives."""
        if self._claim and self._claim.process == os.getpid() and (self.folder / _SUMS).exists():
            return
        claim = Claim(self._cache)
        if not claim.hold({self._key: self.bytes}):
            raise UserError(
                f"{self._split.url}: the cache in {self._cache.folder} has no room for the "
                f"{format_bytes(self.bytes)} of its catalogues; raise cache_size."
            )
        with self._cache.filling(self._key):
            if not self._intact():
                self.distrust()
                with ThreadPoolExecutor(SMALL_REQUESTS) as pool:
                    list(pool.map(self._fetch, self._names))
                write_json(self.folder / _SUMS, self._sums())
        self._claim = claim

    def distrust(self) -> None:
        """The next `hold` fetches them again."""
        (self.folder / _SUMS).unlink(missing_ok=True)

    def _sums(self) -> dict[str, str]:
        return {name: sha256(self.folder / name) for name in self._names}

    def _intact(self) -> bool:
        with suppress(OSError, ValueError):
            return bool(json.loads((self.folder / _SUMS).read_bytes()) == self._sums())
        return False

    def _fetch(self, name: str) -> None:
        data, file = self._documents[name] if name in self._documents else self._split.read(name), self.folder / name
        if not (file.exists() and file.read_bytes() == data):
            file.unlink(missing_ok=True)  # Another process may have it mapped.
            file.write_bytes(data)
        if name not in self._documents:
            try:
                read_catalogue(file)
            except Exception as error:  # A damaged archive raises many kinds.
                raise self._split.changed(name, f"it cannot be read ({one_line(error)})") from None
