"""The `threads` engine: a pool of threads decodes and resizes straight into the batch."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.loading.engines.buffers import BufferPool
from feedbench.loading.engines.order import Ordering, Part
from feedbench.loading.engines.protocol import Batch, Batches, OrderedEngine, Settings, as_batch
from feedbench.loading.engines.rendering import Orders, Renderer, single_threaded_opencv
from feedbench.loading.engines.workers import Job, Workers, batches_ahead
from feedbench.loading.stores.split import StoredSplit

# Drawing crops takes some fifty NumPy calls, however few the samples, and many of them hand the GIL back and forth.
_PLANNED_AT_ONCE = 2048


class ThreadsEngine(OrderedEngine):
    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        super().__init__(Ordering(len(split)), settings)
        self._split = split
        self._renderer = Renderer(split, settings.full_views, settings.seed, mapped=True, table=settings.table)
        self._threads = max(settings.workers, 1)
        self._buffers = [
            BufferPool(shape, self._renderer.dtype, self.in_flight + 4, settings.pinned)
            for shape in self._renderer.shapes(settings.batch_size)
        ]

    @property
    def in_flight(self) -> int:
        return batches_ahead(self._threads, self.settings.batch_size)

    def files(self) -> list[Path]:
        return self._split.files()

    def start(self) -> None:
        single_threaded_opencv()

    def _planned(self, part: Part) -> Iterator[tuple[np.ndarray, Orders]]:
        """The places and the orders of each batch."""
        waiting = self.ordering.waiting(self.settings, part)
        while block := list(islice(waiting, -(-_PLANNED_AT_ONCE // self.settings.batch_size))):
            orders, start = self._renderer.orders(part.draws[np.concatenate(block)], part.epoch), 0
            for places in block:
                yield places, orders[start : start + len(places)]
                start += len(places)

    def deliver(self, part: Part) -> Batches:
        self.start()
        pending: deque[tuple[Job, Batch]] = deque()
        workers, split = Workers(self._renderer, self._threads), self._split

        def submit(places: np.ndarray, orders: Orders) -> None:
            views = [pool.take(len(places)) for pool in self._buffers]
            labels, indices = split.labels[orders.positions], split.indices[orders.positions]
            pending.append((workers.submit(views, orders), as_batch(views, labels, indices, places, orders.boxes)))

        try:
            waiting, most = self._planned(part), self.in_flight
            while True:
                # In bursts, because the first submission after a wait finds the caches cold.
                if len(pending) <= -(-most // 2):
                    for planned in islice(waiting, most - len(pending)):
                        submit(*planned)
                if not pending:
                    return
                pending[0][0].result()
                yield pending.popleft()[1]
        finally:
            # Also reached when the caller drops the iterator. `pending` keeps its buffers until the threads end.
            workers.close()

    def stop(self) -> None:
        self._split.close()
        for pool in self._buffers:
            pool.clear()


def make(split: StoredSplit, settings: Settings) -> OrderedEngine:
    return ThreadsEngine(split, settings)
