"""The `threads` engine: a pool of threads decodes and resizes straight into the batch."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.loading.engines.buffers import BufferPool, as_pixels
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.protocol import Batch, Batches, OrderedEngine, Settings, as_batch
from feedbench.loading.engines.rendering import Plan, Renderer, single_threaded_opencv
from feedbench.loading.engines.workers import Pending, Workers, batches_ahead
from feedbench.loading.samples.protocol import Samples

# Drawing crops takes some fifty NumPy calls, however few the samples, and many of them hand the GIL back and forth.
_PLANNED_AT_ONCE = 2048


class ThreadsEngine(OrderedEngine):
    def __init__(self, samples: Samples, settings: Settings) -> None:
        super().__init__(Ordering(len(samples)), settings)
        self._samples = samples
        self._renderer = Renderer(samples, settings.full_views, settings.seed, mapped=True, table=settings.table)
        self._threads = max(settings.workers, 1)
        self._buffers = [BufferPool(self.in_flight + 4, settings.pinned) for _ in self._renderer.views]

    @property
    def in_flight(self) -> int:
        return batches_ahead(self._threads, self.settings.batch_size)

    def files(self) -> list[Path]:
        return self._samples.files()

    def start(self) -> None:
        single_threaded_opencv()

    def _planned(self, share: Share) -> Iterator[tuple[np.ndarray, Plan]]:
        """The places and the plan of each batch."""
        waiting = self.ordering.waiting(self.settings, share)
        while block := list(islice(waiting, -(-_PLANNED_AT_ONCE // self.settings.batch_size))):
            plan, start = self._renderer.plan(share.draws[np.concatenate(block)], share.epoch), 0
            for places in block:
                yield places, plan[start : start + len(places)]
                start += len(places)

    def deliver(self, share: Share) -> Batches:
        self.start()
        pending: deque[tuple[Pending, Batch]] = deque()
        workers, samples = Workers(self._renderer, self._threads), self._samples

        def submit(places: np.ndarray, plan: Plan) -> None:
            shapes = zip(self._buffers, self._renderer.shapes(len(places)), strict=True)
            views = [pool.take(shape, self.settings.dtype) for pool, shape in shapes]
            labels, indices = samples.labels[plan.positions], samples.indices[plan.positions]
            filling = workers.submit(list(map(as_pixels, views)), plan)
            pending.append((filling, as_batch(views, labels, indices, places, plan.boxes)))

        try:
            waiting, most = self._planned(share), self.in_flight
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
        self._samples.close()
        for pool in self._buffers:
            pool.clear()


def make(samples: Samples, settings: Settings) -> OrderedEngine:
    return ThreadsEngine(samples, settings)
