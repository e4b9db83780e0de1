"""The `threads` engine: a pool of threads decodes and resizes straight into the batch."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from feedbench.engines.buffers import BufferPool
from feedbench.engines.protocol import Batches, Engine, Settings, as_batch
from feedbench.engines.rendering import Renderer, single_threaded_opencv
from feedbench.stores.dataset import StoredSplit

# Below this, handing out the work costs more than sharing it gains.
_LEAST_CHUNK = 8


class ThreadsEngine(Engine):
    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        super().__init__(len(split), settings)
        self._split = split
        self._renderer = Renderer(split, settings, mapped=True)
        self._threads = max(settings.workers, 1)
        self._chunk = min(settings.batch_size, max(_LEAST_CHUNK, -(-settings.batch_size // self._threads)))
        self._buffers = BufferPool(settings.batch_size, settings.size, self.in_flight + 2)

    @property
    def in_flight(self) -> int:
        return 1 + -(-2 * self._threads * self._chunk // self.settings.batch_size)

    def files(self) -> list[Path]:
        return self._split.files()

    def start(self) -> None:
        single_threaded_opencv()

    def epoch(self, number: int, laps: int = 1) -> Batches:
        self.start()
        split = self._split
        pending: deque[tuple[np.ndarray, np.ndarray, list[Future[None]]]] = deque()
        pool = ThreadPoolExecutor(self._threads, "feedbench")

        def submit(tickets: np.ndarray) -> None:
            pixels, orders = self._buffers.take(len(tickets)), self._renderer.orders(tickets, number)
            chunks = [slice(start, start + self._chunk) for start in range(0, len(tickets), self._chunk)]
            parts = [pool.submit(self._renderer.fill, pixels[chunk], orders[chunk]) for chunk in chunks]
            pending.append((pixels, tickets % len(split), parts))

        try:
            waiting = deque(self.settings.batched(self.settings.tickets(len(split), number, laps)))
            while waiting or pending:
                while waiting and len(pending) < self.in_flight:
                    submit(waiting.popleft())
                for part in reversed(pending[0][2]):
                    part.result()
                pixels, positions, _ = pending.popleft()
                yield as_batch(pixels, split.labels[positions], split.indices[positions])
        finally:
            # Also reached when the caller drops the iterator. `pending` keeps its buffers until the threads end.
            pool.shutdown(cancel_futures=True)

    def stop(self) -> None:
        self._split.close()
        self._buffers.clear()
