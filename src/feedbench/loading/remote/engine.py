"""Lets an engine that reads by position read from a cache, by handing it only batches whose shards are there."""

import weakref
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch.utils.data import get_worker_info

from feedbench.loading.engines.order import Share
from feedbench.loading.engines.protocol import Batches, OrderedEngine
from feedbench.loading.remote.mirror import Mirror
from feedbench.loading.remote.order import WindowedOrdering
from feedbench.loading.remote.supply import Supply, giving_way
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores import MOST_OPEN_SHARDS
from feedbench.loading.stores.protocol import Read


class CachedSplit(ExportSamples):
    """Its shards come and go. An evicted shard frees its part of the disk only once it is closed."""

    _only_mapped = False

    def read_by_position(self) -> None:
        """A stream whose samples are ranges of its files needs no library, and so no order."""
        if self.kind.streams:
            self.kind, self._only_mapped, self._most_open = replace(self.kind, access="indexed"), True, MOST_OPEN_SHARDS
            self.access = self.kind.ways

    def reader(self, number: int, mapped: bool) -> Read:
        return super().reader(number, mapped or self._only_mapped)

    def locate(self, positions: np.ndarray) -> list[tuple[int, int]]:
        if get_worker_info():  # A worker process is not told which shards are finished.
            self._readers = {
                number: read for number, read in self._readers.items() if self.shards[number].path.exists()
            }
        return super().locate(positions)

    def release(self, number: int) -> None:
        """Batches that are planned already keep the maps that they had."""
        self._readers.pop(number, None)
        self._maps = {other: whole for other, whole in self._maps.items() if other != number}
        if self._spans is not None:
            self._spans[:, self.starts[number] : self.starts[number + 1]] = 0


class CachedEngine(OrderedEngine):
    ordering: WindowedOrdering

    def __init__(self, inner: OrderedEngine, split: CachedSplit, mirror: Mirror, ordering: WindowedOrdering) -> None:
        super().__init__(ordering, inner.settings)
        self._inner, self._split, self._mirror = inner, split, mirror
        self._lasting: Supply | None = None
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
        if self._lasting and any(map(self._mirror.damage, self._lasting.held)):
            self.stop()
        if self._lasting and len(self._lasting.held) == len(self._split.shards):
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
            with closing(Supply(self._mirror, upcoming, slots)) as supply:
                try:
                    yield from self._gated(share, shards, supply, finished)
                finally:
                    self._split.close()
            return
        if self._lasting is None:
            # A shuffled rank needs the other ranks' shards in the next epoch.
            others = range(len(self._split.shards) if self.settings.shuffle else 0)
            self._lasting = Supply(self._mirror, list(dict.fromkeys([*upcoming, *others])))
            weakref.finalize(self, self._lasting.close)
        yield from self._gated(share, shards, self._lasting, {})

    def _gated(self, share: Share, shards: np.ndarray, supply: Supply, finished: dict[int, list[int]]) -> Batches:
        """`finished` has the shards that each batch is the last to read."""
        size, done = self.settings.batch_size, 0

        def needed(batch: int) -> list[int]:
            return list(dict.fromkeys(shards[batch * size : (batch + 1) * size].tolist()))

        def ready(first: int) -> Iterator[np.ndarray]:
            # An engine plans far ahead. Waiting here would hold up the batches that it could deliver.
            waiting = self.ordering.waiting(self.settings, replace(share, skip=share.skip + first))
            for batch, places in enumerate(waiting, first):
                if not supply.try_hold(needed(batch)):
                    return
                yield places

        def pause() -> None:
            batches.close()
            self._split.close()
            supply.let_go()

        while done * size < len(shards):
            if not supply.try_hold(needed(done)):
                if finished:
                    self._split.close()
                supply.hold(needed(done))
            with closing(self._inner.deliver(replace(share, batches=ready(done)))) as batches:
                for batch in batches:
                    if numbers := finished.get(done):
                        for number in numbers:
                            self._split.release(number)
                        supply.release(numbers)
                    done += 1
                    with giving_way(pause):
                        yield batch

    def stop(self) -> None:
        self._inner.stop()
        if self._lasting:
            self._lasting.close()
        self._lasting = None
