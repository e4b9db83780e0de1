"""The `threads` engine: a pool of threads decodes and resizes straight into the batch."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.loading.engines.buffers import BufferPool
from feedbench.loading.engines.protocol import Batches, Engine, Settings, as_batch
from feedbench.loading.engines.rendering import Orders, Renderer, single_threaded_opencv
from feedbench.loading.engines.workers import Job, Workers, batches_ahead
from feedbench.loading.stores.dataset import StoredSplit

# Drawing crops takes some fifty NumPy calls, however few the samples, and many of them hand the GIL back and forth.
_PLANNED_AT_ONCE = 2048


class ThreadsEngine(Engine):
    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        super().__init__(len(split), settings)
        self._split = split
        self._renderer = Renderer(split, settings.views, settings.seed, mapped=True)
        self._threads = max(settings.workers, 1)
        self._buffers = BufferPool(settings.batch_size, settings.size, self.in_flight + 2)

    @property
    def in_flight(self) -> int:
        return batches_ahead(self._threads, self.settings.batch_size)

    def files(self) -> list[Path]:
        return self._split.files()

    def start(self) -> None:
        single_threaded_opencv()

    def _planned(self, number: int, cycles: int) -> Iterator[tuple[Orders, np.ndarray, np.ndarray]]:
        """The orders, labels and indices of each batch."""
        split, size = self._split, self.settings.batch_size
        draws, step = self.settings.draws(len(split), number, cycles), -(-_PLANNED_AT_ONCE // size) * size
        for first in range(0, len(draws), step):
            block = draws[first : first + step]
            orders, positions = self._renderer.orders(block, number), block % len(split)
            for start in range(0, len(block), size):
                own = positions[start : start + size]
                yield orders[start : start + size], split.labels[own], split.indices[own]

    def epoch(self, number: int, cycles: int = 1) -> Batches:
        self.start()
        pending: deque[tuple[Job, np.ndarray, np.ndarray, np.ndarray]] = deque()
        workers = Workers(self._renderer, self._threads)

        def submit(orders: Orders, labels: np.ndarray, indices: np.ndarray) -> None:
            pixels = self._buffers.take(len(orders))
            pending.append((workers.submit([pixels], orders), pixels, labels, indices))

        try:
            waiting = self._planned(number, cycles)
            while True:
                for planned in islice(waiting, self.in_flight - len(pending)):
                    submit(*planned)
                if not pending:
                    return
                pending[0][0].result()
                yield as_batch(*pending.popleft()[1:])
        finally:
            # Also reached when the caller drops the iterator. `pending` keeps its buffers until the threads end.
            workers.close()

    def stop(self) -> None:
        self._split.close()
        self._buffers.clear()


def make(split: StoredSplit, settings: Settings) -> Engine:
    return ThreadsEngine(split, settings)
