"""Lets an engine that reads by position read from a cache, by handing it only batches whose shards are there."""

import logging
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.engines import engine_kind, engines_for
from feedbench.loading.engines.order import Share, shuffle_quality_of
from feedbench.loading.engines.protocol import Batches, OrderedEngine, Settings
from feedbench.loading.engines.windows import WindowedOrdering
from feedbench.loading.ranks import local_ranks
from feedbench.loading.remote.prefetching import Prefetcher, giving_way
from feedbench.loading.samples.cached_export import CachedExport

_RANKS_AND_NODES = (("WORLD_SIZE", "GROUP_WORLD_SIZE"), ("SLURM_NTASKS", "SLURM_NNODES"))


class CachedEngine(OrderedEngine):
    ordering: WindowedOrdering

    def __init__(self, inner: OrderedEngine, export: CachedExport, ordering: WindowedOrdering) -> None:
        super().__init__(ordering, inner.settings)
        self._inner, self._export = inner, export
        self._lasting: Prefetcher | None = None
        """Where all shards fit, it holds them from one epoch to the next."""

    @property
    def in_flight(self) -> int:
        return self._inner.in_flight

    def files(self) -> list[Path]:
        return self._inner.files()

    def start(self) -> None:
        self._inner.start()

    def deliver(self, share: Share) -> Batches:
        size, slots = self.settings.batch_size, self.ordering.slots
        shards = self.ordering.shards_of(share.draws[share.skip * size :])
        if self._lasting and any(map(self._export.cached.damage, self._lasting.held)):
            self.stop()
        if self._lasting and len(self._lasting.held) == len(self._export.shards):
            yield from self._inner.deliver(share)
            return
        numbers, firsts = np.unique(shards, return_index=True)
        upcoming = numbers[np.argsort(firsts)].tolist()
        self.start()  # Workers are forked before any thread fetches.
        if slots is not None:
            lasts = (len(shards) - 1 - np.unique(shards[::-1], return_index=True)[1]) // size
            finished: dict[int, list[int]] = {}
            for number, last in zip(numbers.tolist(), lasts.tolist(), strict=True):
                finished.setdefault(last, []).append(number)
            with closing(Prefetcher(self._export.cached, upcoming, slots)) as prefetcher:
                try:
                    yield from self._gated(share, shards, prefetcher, finished)
                finally:
                    self._export.close()
            return
        if self._lasting is None:
            # A shuffled rank needs the other ranks' shards in the next epoch.
            others = range(len(self._export.shards) if self.settings.shuffle else 0)
            self._lasting = Prefetcher(self._export.cached, list(dict.fromkeys([*upcoming, *others])))
            weakref.finalize(self, self._lasting.close)
        yield from self._gated(share, shards, self._lasting, {})

    def _gated(
        self, share: Share, shards: np.ndarray, prefetcher: Prefetcher, finished: dict[int, list[int]]
    ) -> Batches:
        """`finished` has the shards that each batch is the last to read."""
        size, done = self.settings.batch_size, 0

        def needed(batch: int) -> list[int]:
            return list(dict.fromkeys(shards[batch * size : (batch + 1) * size].tolist()))

        def ready(first: int) -> Iterator[np.ndarray]:
            # An engine plans far ahead. Waiting here would hold up the batches that it could deliver.
            waiting = self.ordering.waiting(self.settings, replace(share, skip=share.skip + first))
            for batch, places in enumerate(waiting, first):
                if not prefetcher.try_hold(needed(batch)):
                    return
                yield places

        def pause() -> None:
            batches.close()
            self._export.close()
            prefetcher.let_go()

        while done * size < len(shards):
            if not prefetcher.try_hold(needed(done)):
                if finished:
                    self._export.close()
                prefetcher.hold(needed(done))
            with closing(self._inner.deliver(replace(share, batches=ready(done)))) as batches:
                for batch in batches:
                    if numbers := finished.get(done):
                        for number in numbers:
                            self._export.release(number)
                        prefetcher.release(numbers)
                    done += 1
                    with giving_way(pause):
                        yield batch

    def stop(self) -> None:
        self._inner.stop()
        if self._lasting:
            self._lasting.close()
        self._lasting = None


def _node_ranks(export: CachedExport, world_size: int) -> int:
    """All ranks must agree on this, or they would divide the epoch differently."""
    ranks, told = local_ranks(world_size), os.environ
    nodes = (told[b] for a, b in _RANKS_AND_NODES if told.get(a) == str(world_size) and b in told)
    if ranks * int(next(nodes, world_size // ranks)) != world_size:
        raise UserError(
            f"{export.source}: to give each node its own shards, all nodes must have as many ranks, and this one has "
            f"{ranks} of {world_size}; start them evenly, or raise cache_size until the export fits."
        )
    return ranks


def through_cache(
    name: str, export: CachedExport, starts: np.ndarray, settings: Settings, make: Callable[[], OrderedEngine]
) -> OrderedEngine:
    """The engine that `make` gives, once all shards are there; or else that engine, fed as its shards arrive.

    `starts` has each shard's first position among the samples that were chosen, and then their number.
    """
    kind = export.kind
    if kind.one_file or (kind.streams and not kind.contiguous):
        export.fetch_all(f"the {export.description.store} store", "export to hdf5_packed")
        return make()
    if not engine_kind(name).renders:
        export.fetch_all(f"the {name} engine", f'give engine="{engines_for(kind.ways)[0]}"')
        return make()
    export.read_by_position()
    inner, slots = make(), export.slots
    if slots is None:
        return CachedEngine(inner, export, WindowedOrdering(starts, None))
    ordering = WindowedOrdering(starts, slots, _node_ranks(export, settings.world_size))
    if settings.shuffle and settings.rank == 0:
        logging.getLogger("feedbench").warning(
            "feedbench: %s does not fit in cache_size, so it is shuffled within windows of %d of its %d shards; "
            "the shuffle quality is %.2f, where 1 is a full shuffle",
            export.source,
            min(ordering.window(settings, ordering.lanes(settings)), len(export.shards)),
            len(export.shards),
            shuffle_quality_of(ordering, settings, 0),
        )
    return CachedEngine(inner, export, ordering)
