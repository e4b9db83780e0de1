"""Threads that fill whole batches: the kernel's own where they can, and Python's where a sample needs Python."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from feedbench.loading.engines.filling import Plan
from feedbench.loading.engines.moving import Mover
from feedbench.loading.engines.rendering import Renderer, Targets
from feedbench.loading.pixels.kernel.binding import load_kernel
from feedbench.loading.pixels.kernel.jobs import Pool

# Below this, handing out the work to Python's threads costs more than sharing it gains.
_LEAST_CHUNK = 8
# Another Python thread can keep the caller from handing out work for 5 ms, in which a thread fills half this many.
_SAMPLES_AHEAD_PER_THREAD, _MOST_SAMPLES_AHEAD = 192, 1024
_USUAL_PIXELS = 224 * 224


def batches_ahead(threads: int, batch_size: int, pixels: int = 0) -> int:
    """How many submitted batches keep the threads busy. Samples of more pixels take longer, and more memory."""
    usual = max(min(threads * _SAMPLES_AHEAD_PER_THREAD, _MOST_SAMPLES_AHEAD), 4 * threads * _LEAST_CHUNK)
    samples = max(usual * _USUAL_PIXELS // max(pixels, _USUAL_PIXELS), threads * _LEAST_CHUNK)
    return 1 + max(2, -(-samples // batch_size))


Pending = Callable[[], list[Any]]
"""Waits for a batch and gives what `Renderer.render` does, or raises what stopped it.

Python steps run within this call. Only while the training loop waits can they borrow its random generators.
"""


class Workers:
    def __init__(self, renderer: Renderer, threads: int) -> None:
        self._renderer, self._threads = renderer, threads
        self._python = ThreadPoolExecutor(threads, "feedbench")
        # An iterator may be dropped only as Python exits, when the executor has ended and the modules are emptied.
        self._exiting = sys.is_finalizing
        self._native = Pool(kernel, threads) if (kernel := load_kernel()) else None

    def _chunks(self, count: int) -> list[slice]:
        size = max(_LEAST_CHUNK, -(-count // self._threads))
        return [slice(start, start + size) for start in range(0, count, size)]

    def submit(self, targets: Targets, plan: Plan, mover: Mover | None = None) -> Pending:
        pictures = self._pictures(targets, plan)
        if not (mover and mover.has_masks):
            return pictures
        parts = [self._python.submit(mover.fill, plan[own]) for own in self._chunks(len(plan))]

        def with_masks() -> list[Any]:
            for part in parts:
                part.result()
            return pictures()

        return with_masks

    def _pictures(self, targets: Targets, plan: Plan) -> Pending:
        renderer, pool = self._renderer, self._native
        if (canvases := renderer.canvases(targets, plan)) is None:
            return partial(renderer.render, targets, plan)
        if pool and plan.pictures.native:
            pool.submit(job := renderer.job(canvases, plan))

            def filled() -> list[Any]:
                pool.wait(job)
                renderer.check(job, canvases, plan)
                return renderer.finish(targets, plan, canvases)

            return filled

        parts = [self._python.submit(renderer.fill, canvases.part(own), plan[own]) for own in self._chunks(len(plan))]

        def all_filled() -> list[Any]:
            for part in reversed(parts):
                part.result()
            return renderer.finish(targets, plan, canvases)

        return all_filled

    def close(self) -> None:
        """Drops the work that waits. Once it returns, nothing writes to any target."""
        if self._native:
            self._native.close()
        if not self._exiting():
            self._python.shutdown(cancel_futures=True)
