"""The `threads` engine: a pool of threads decodes and resizes straight into the batch."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.loading.engines.buffers import BufferPool
from feedbench.loading.engines.filling import Plan
from feedbench.loading.engines.moving import Mover
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.protocol import Batch, Batches, OrderedEngine, Settings, as_batch
from feedbench.loading.engines.rendering import Renderer, single_threaded_opencv, with_results
from feedbench.loading.engines.workers import Pending, Workers, batches_ahead
from feedbench.loading.samples.protocol import Samples

# Drawing takes a hundred NumPy calls or more, however few the samples, and many of them hand the GIL back and forth.
_PLANNED_AT_ONCE = 2048


class ThreadsEngine(OrderedEngine):
    def __init__(self, samples: Samples, settings: Settings) -> None:
        super().__init__(Ordering(len(samples)), settings)
        self._samples = samples
        self._renderer = Renderer(samples, settings.recipes, settings.seed, mapped=True, planar=settings.planar)
        self._threads = max(settings.workers, 1)
        self._buffers = [BufferPool(self.in_flight + 4, settings.pinned) for _ in settings.recipes]
        self._mover = Mover(samples, settings.recipes, settings.moved, settings.narrow_masks)
        self._masks = BufferPool((self.in_flight + 4) * len(settings.recipes), settings.pinned)

    @property
    def in_flight(self) -> int:
        pixels = sum(math.prod(recipe.size or (0,)) for recipe in self.settings.recipes)
        return batches_ahead(self._threads, self.settings.batch_size, pixels)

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
        pending: deque[tuple[Pending, list[Any], np.ndarray, Plan]] = deque()
        workers, samples = Workers(self._renderer, self._threads), self._samples

        def submit(places: np.ndarray, plan: Plan) -> None:
            images, targets = self._renderer.allocate(plan, lambda view, *form: self._buffers[view].take(*form))
            plan = self._mover.started(plan, self._masks.take)
            pending.append((workers.submit(targets, plan, self._mover), images, places, plan))

        def finished() -> Batch:
            results, (_, images, places, plan) = pending[0][0](), pending.popleft()
            labels, indices = samples.labels[plan.positions], samples.indices[plan.positions]
            return as_batch(
                with_results(images, results), labels, indices, places, plan.rows, self._mover.collated(plan)
            )

        try:
            waiting, most = self._planned(share), self.in_flight
            while True:
                # In bursts, because the first submission after a wait finds the caches cold.
                if len(pending) <= -(-most // 2):
                    for planned in islice(waiting, most - len(pending)):
                        submit(*planned)
                if not pending:
                    return
                yield finished()
        finally:
            # Also reached when the caller drops the iterator. `pending` keeps its buffers until the threads end.
            workers.close()

    def stop(self) -> None:
        self._samples.close()
        for pool in (*self._buffers, self._masks):
            pool.clear()


def make(samples: Samples, settings: Settings) -> OrderedEngine:
    return ThreadsEngine(samples, settings)
