"""An export at a URL, as `open_loader` and `open_dataset` see it: it decides how each store gets through the cache."""

import logging
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedbench.buckets import Url
from feedbench.errors import UserError
from feedbench.files import require_free_space
from feedbench.loading.arguments import whole
from feedbench.loading.engines import engine_kind, engines_for
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.order import shuffle_quality_of
from feedbench.loading.engines.protocol import OrderedEngine, Settings
from feedbench.loading.ranks import local_ranks
from feedbench.loading.remote.cache import BOOKKEEPING_BYTES, CACHE_FOLDER, Cache, default_cache_dir
from feedbench.loading.remote.engine import CachedEngine, CachedSplit
from feedbench.loading.remote.mirror import Mirror
from feedbench.loading.remote.order import WindowedOrdering
from feedbench.loading.remote.supply import Supply
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.samples.protocol import Samples
from feedbench.units import format_bytes, parse_bytes
from feedbench.urls import checked_url

# A batch can lie across two shards.
_LEAST_SLOTS = 2
_RANKS_AND_NODES = (("WORLD_SIZE", "GROUP_WORLD_SIZE"), ("SLURM_NTASKS", "SLURM_NNODES"))


class RemoteExport:
    def __init__(
        self,
        url: str,
        split: str | None,
        cache_dir: str | os.PathLike[str] | None,
        cache_size: int | str | None,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        if isinstance(cache_size, str | float):
            cache_size = parse_bytes(str(cache_size))
        size = None if cache_size is None else whole("cache_size", cache_size, 1)
        parent = default_cache_dir() if cache_dir is None else Path(cache_dir).expanduser().resolve()
        cache = Cache(parent / CACHE_FOLDER, size)
        self._mirror = mirror = Mirror(Url(checked_url(url), dict(storage_options or {})), split, cache)
        self._all: Supply | None = None
        """Holds every shard, for a reader that cannot take them one by one."""
        self._needs_all = False
        self._sizes = [entry.bytes + BOOKKEEPING_BYTES for entry in mirror.entries]
        self._require_room(min(sum(self._sizes), _LEAST_SLOTS * max(self._sizes)), "two of its shards")
        with cache.ledger() as ledger:
            missing = sum(own for key, own in zip(mirror.keys, self._sizes, strict=True) if key not in ledger.sizes)
            growth = missing if size is None else min(missing, size - sum(ledger.sizes.values()))
        require_free_space(cache.folder, growth, "unless you lower cache_size, the cache")
        mirror.hold_catalogues()
        self.folder = mirror.folder

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_all": None}

    @property
    def fetched_bytes(self) -> int:
        return self._mirror.fetched_bytes

    def split(self, options: dict[str, Any] | None = None) -> ExportSamples:
        return CachedSplit(self.folder, self._mirror.split, options, self)

    def _require_room(self, needed: int, what: str, cure: str = "export with a lower export.shard_samples") -> None:
        mirror, size = self._mirror, self._mirror.cache.size
        if size is not None and needed > mirror.room_bytes():
            if len(self._sizes) == 1 and mirror.kind.one_file:
                what, cure = f"the {mirror.description.store} store's one shard", "export to hdf5_packed"
            least = format_bytes(1.01 * (needed + size - mirror.room_bytes()))
            raise UserError(
                f"{mirror.url}: cache_size is {format_bytes(size)}, and the cache must hold the catalogues and {what}; "
                f"raise it to {least}, or {cure}."
            )

    def fetch_all(self, reader: str = "a map-style dataset", cure: str = "iterate over open_loader") -> None:
        """`reader` is what needs them all, for the message if they do not fit."""
        self._require_room(sum(self._sizes), f"all shards, since {reader} cannot take them one by one", cure)
        self._needs_all = True
        self.check(0, 1)

    def check(self, rank: int, world_size: int) -> bool:
        """True if shards were fetched again, and so must be opened again."""
        mirror, numbers, before = self._mirror, range(len(self._sizes)), self._all
        mirror.hold_catalogues()
        if not self._needs_all or (before and not any(map(mirror.damage, numbers))):
            return False
        supply = Supply(mirror, numbers)
        weakref.finalize(self, supply.close)
        supply.hold(numbers)
        self._all = supply
        if before:
            before.close()
        return before is not None

    def before_read(self, number: int) -> bool:
        if self._all is None:
            self.fetch_all()
        return False

    def _node_ranks(self, world_size: int) -> int:
        """All ranks must agree on this, or they would divide the epoch differently."""
        ranks, told = local_ranks(world_size), os.environ
        nodes = (told[b] for a, b in _RANKS_AND_NODES if told.get(a) == str(world_size) and b in told)
        if ranks * int(next(nodes, world_size // ranks)) != world_size:
            raise UserError(
                f"{self._mirror.url}: to give each node its own shards, all nodes must have as many ranks, and this "
                f"one has {ranks} of {world_size}; start them evenly, or raise cache_size until the export fits."
            )
        return ranks

    def make_engine(self, name: str, split: Samples, settings: Settings, crops: bool = False) -> OrderedEngine:
        assert isinstance(split, CachedSplit)
        mirror, kind = self._mirror, self._mirror.kind
        if kind.one_file or (kind.streams and not kind.contiguous):
            self.fetch_all(f"the {mirror.description.store} store", "export to hdf5_packed")
            return make_engine(name, split, settings, crops)
        if not engine_kind(name).renders:
            self.fetch_all(f"the {name} engine", f'give engine="{engines_for(kind.ways)[0]}"')
            return make_engine(name, split, settings, crops)
        split.read_by_position()
        inner = make_engine(name, split, settings, crops)
        # The other splits count, so that validating does not evict what the next epoch needs.
        everything = [entry for shards in mirror.description.splits.values() for entry in shards]
        catalogues = mirror.catalogue_bytes * (sum(entry.samples for entry in everything) / len(split) - 1)
        if sum(entry.bytes + BOOKKEEPING_BYTES for entry in everything) + catalogues <= mirror.room_bytes():
            return CachedEngine(inner, split, mirror, WindowedOrdering(split.starts, None))
        slots = max(min(_LEAST_SLOTS, len(self._sizes)), int(mirror.room_bytes() // max(self._sizes)))
        ordering = WindowedOrdering(split.starts, slots, self._node_ranks(settings.world_size))
        if settings.shuffle and settings.rank == 0:
            logging.getLogger("feedbench").warning(
                "feedbench: %s does not fit in cache_size, so it is shuffled within windows of %d of its %d shards; "
                "the shuffle quality is %.2f, where 1 is a full shuffle",
                mirror.url,
                min(ordering.window(settings, ordering.lanes(settings)), len(self._sizes)),
                len(self._sizes),
                shuffle_quality_of(ordering, settings, 0),
            )
        return CachedEngine(inner, split, mirror, ordering)
