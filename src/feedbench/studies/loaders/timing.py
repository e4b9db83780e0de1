"""The clocks around an engine. A generator here yields None as a sign of life, and returns its result."""

from collections import deque
from collections.abc import Generator
from itertools import count
from typing import TypeVar

import torch

from feedbench.loading.engines.protocol import Batch, Batches, Engine
from feedbench.measuring import page_cache
from feedbench.measuring.turns import running_s
from feedbench.measuring.usage import TreeClock, idle_seconds, python_threads_share
from feedbench.studies.loaders.trial import Row, Turn

T = TypeVar("T")
Step = Generator[None, None, T]
_EPOCH_SAMPLES = 50_000
_ALIVE_S = 0.5
_READ_WHOLE_BYTES = 2**31
# A loader that is always waiting for something takes this many turns in a row, and then one is thrown away.
_UNBROKEN_TURNS = 4


def endless(engine: Engine) -> Batches:
    """A small dataset repeats within the epoch, so that restarts do not decide."""
    settings = engine.settings
    samples = max(_EPOCH_SAMPLES, 20 * engine.in_flight * settings.batch_size) * settings.world_size
    for number in count():
        yield from engine.epoch(number, -(-samples // engine.count))


def arrived(batch: Batch) -> int:
    """Its samples, once a GPU that makes them has finished."""
    if isinstance(batch.images, torch.Tensor) and batch.images.is_cuda:
        torch.cuda.current_stream(batch.images.device).synchronize()
    return len(batch.labels)


def warm_up(engine: Engine) -> int:
    """Brings the samples into the page cache, and returns about how many bytes that took."""
    files = engine.files()
    # A source's one file may hold far more than the sample, and is not read whole.
    if len(files) == 1 and files[0].stat().st_size > _READ_WHOLE_BYTES:
        for _ in engine.epoch(0):
            pass
        engine.stop()
        return _READ_WHOLE_BYTES
    return page_cache.read_through(files)


class _Clock:
    def __init__(self, cpu: TreeClock, started_s: float) -> None:
        self._cpu, self._started_s = cpu, started_s
        self._cpu_s, self._idle_s, self._watched_s = cpu.seconds(), idle_seconds(), running_s()
        self.arrivals: list[float] = []
        self.samples, self._alive_s = 0, 0.0

    def tick(self, samples: int) -> bool:
        """Whether it is time for a sign of life."""
        now = running_s() - self._started_s
        self.arrivals.append(now)
        self.samples += samples
        due = now - self._alive_s > _ALIVE_S
        self._alive_s = now if due else self._alive_s
        return due

    def row(self) -> Row:
        seconds, watched_s = self.arrivals[-1], running_s() - self._watched_s
        used, idle = (self._cpu.seconds() - self._cpu_s) / watched_s, (idle_seconds() - self._idle_s) / watched_s
        return {
            "samples": self.samples,
            "seconds": seconds,
            "samples_per_s": self.samples / seconds,
            "batches_per_s": len(self.arrivals) / seconds,
            "cpu_s_per_sample": used * seconds / self.samples,
            "free_cores": used + idle,
            "batch_times_s": [b - a for a, b in zip([0.0, *self.arrivals], self.arrivals, strict=False)],
        }


class Stream:
    """Warm turns. On a clock that stands still while the process is frozen, they are one unbroken stream of batches.

    A worker's wait for a server goes on elapsing while it is frozen. So a loader that `may_wait` runs on until all its
    workers are computing, and keeps those turns for the next rounds. The stock loaders wait for one file at a time,
    which is too short to matter.
    """

    def __init__(self, engine: Engine, turn: Turn, may_wait: bool = False) -> None:
        self._engine, self._turn, self._may_wait = engine, turn, may_wait
        self._rows, self._waiting = deque[Row](), False
        # Workers deliver in order and nearly at once, so only a batch from each of them gives a true rate.
        self._workers = max(engine.settings.workers, 1)
        self._batches = endless(engine)

    def start(self) -> Step[float]:
        """Runs until every buffer has had its slow first use, and returns the seconds to the first batch."""
        started_s = running_s()
        self._engine.start()
        arrived(next(self._batches))
        first_s, taken = running_s(), 1
        self._cpu = TreeClock()
        while taken % self._workers or taken < self._engine.in_flight + 2:
            next(self._batches)
            taken += 1
            yield
        self._ended_s = running_s()
        return first_s - started_s

    def _timed(self, prefetches: int) -> Step[Row]:
        clock, least = _Clock(self._cpu, self._ended_s), max(1, prefetches * self._engine.in_flight)
        while (
            (taken := len(clock.arrivals)) < least or taken % self._workers or clock.arrivals[-1] < self._turn.seconds
        ):
            if clock.tick(arrived(next(self._batches))):
                yield
        self._ended_s += clock.arrivals[-1]
        self._waiting = self._may_wait and self._cpu.running() < self._engine.settings.workers
        return clock.row() | {"gil_share": python_threads_share()}

    def take_turn(self) -> Step[Row]:
        if not self._rows:
            if self._waiting:
                yield from self._timed(max(1, self._turn.prefetches))
            while not self._rows or (self._waiting and len(self._rows) < _UNBROKEN_TURNS):
                self._rows.append((yield from self._timed(self._turn.prefetches)))
        return self._rows.popleft()

    def close(self) -> None:
        self._batches.close()


def one_pass(engine: Engine, number: int, cold: bool) -> Step[Row | None]:
    """Reads every sample once, with workers that have started. None if the files cannot be evicted."""
    files = engine.files()
    if cold:
        engine.stop()
    started_s = running_s()
    engine.start()
    start_s = running_s() - started_s
    if not cold:
        warm_up(engine)
        engine.start()
    elif not page_cache.evict(files):
        return None
    cpu = TreeClock()
    clock, gil_share = _Clock(cpu, running_s()), None
    for batch in engine.epoch(number):
        if clock.tick(arrived(batch)):
            yield
        if gil_share is None and 2 * clock.samples >= engine.count:
            gil_share = python_threads_share()  # The threads end with the epoch.
    return clock.row() | {"first_batch_s": start_s + clock.arrivals[0], "gil_share": gil_share}
