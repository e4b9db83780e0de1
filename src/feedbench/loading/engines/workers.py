"""Threads that fill whole batches."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from feedbench.loading.engines.rendering import Orders, Renderer

# Below this, handing out the work costs more than sharing it gains.
_LEAST_CHUNK = 8


def _chunk(threads: int, batch_size: int) -> int:
    return min(batch_size, max(_LEAST_CHUNK, -(-batch_size // threads)))


def batches_ahead(threads: int, batch_size: int) -> int:
    """How many submitted batches keep the threads busy."""
    return 1 + -(-2 * threads * _chunk(threads, batch_size) // batch_size)


@dataclass(frozen=True)
class Job:
    parts: Sequence[Future[float]]

    def result(self) -> None:
        """Waits until the batch is filled, or raises what stopped it."""
        for part in reversed(self.parts):
            part.result()


class Workers:
    def __init__(self, renderer: Renderer, threads: int) -> None:
        self._renderer, self._threads = renderer, threads
        self._pool = ThreadPoolExecutor(threads, "feedbench")

    def submit(self, targets: Sequence[np.ndarray], orders: Orders) -> Job:
        size = _chunk(self._threads, len(orders))
        chunks = [slice(start, start + size) for start in range(0, len(orders), size)]
        fill = self._renderer.fill
        return Job([self._pool.submit(fill, [each[chunk] for each in targets], orders[chunk]) for chunk in chunks])

    def close(self) -> None:
        """Drops the work that waits. Once it returns, nothing writes to any target."""
        self._pool.shutdown(cancel_futures=True)
