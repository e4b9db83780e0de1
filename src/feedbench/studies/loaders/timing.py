"""The clocks around an engine. Each function yields a row per repeat, and None as a sign of life."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count

from feedbench.loading.engines.protocol import Batches, Engine
from feedbench.measuring import page_cache
from feedbench.measuring.usage import TreeClock, tree_memory_bytes
from feedbench.studies.loaders.trial import Row, Sweep

_EPOCH_SAMPLES = 50_000
_ALIVE_S = 0.5
_READ_WHOLE_BYTES = 2**31


def endless(engine: Engine) -> Batches:
    """A small dataset repeats within the epoch, so that restarts do not decide."""
    settings = engine.settings
    samples = max(_EPOCH_SAMPLES, 20 * engine.in_flight * settings.batch_size) * settings.world_size
    for number in count():
        yield from engine.epoch(number, -(-samples // engine.count))


def warm_up(engine: Engine) -> None:
    """Brings the samples into the page cache. A source's one file may hold far more, and is not read whole."""
    files = engine.files()
    if len(files) == 1 and files[0].stat().st_size > _READ_WHOLE_BYTES:
        for _ in engine.epoch(0):
            pass
        engine.stop()
    else:
        page_cache.read_through(files)


class _Clock:
    def __init__(self, cpu: TreeClock) -> None:
        self._cpu, self._cpu_s = cpu, cpu.seconds()
        self._started = self._alive = time.perf_counter()
        self.arrivals: list[float] = []
        self._samples = 0

    def tick(self, samples: int) -> bool:
        """Whether it is time for a sign of life."""
        now = time.perf_counter()
        self.arrivals.append(now - self._started)
        self._samples += samples
        due = now - self._alive > _ALIVE_S
        self._alive = now if due else self._alive
        return due

    def row(self) -> Row:
        seconds = self.arrivals[-1]
        return {
            "samples": self._samples,
            "seconds": seconds,
            "samples_per_s": self._samples / seconds,
            "batches_per_s": len(self.arrivals) / seconds,
            "cpu_s_per_sample": (self._cpu.seconds() - self._cpu_s) / self._samples,
            "batch_times_s": [b - a for a, b in zip([0.0, *self.arrivals], self.arrivals, strict=False)],
        }


def steady_repeats(engine: Engine, sweep: Sweep, setup_s: float) -> Iterator[Row | None]:
    """Warm repeats, end to end in one unbroken stream. The consumer never pauses, so nothing is stored up for it."""
    warm_up(engine)
    rows, turn = [], max(engine.settings.workers, 1)
    started = time.perf_counter()
    engine.start()
    with closing(endless(engine)) as batches:
        next(batches)
        first_batch_s = setup_s + time.perf_counter() - started
        # Until every buffer has been touched once, and the workers' turn is complete.
        cpu = TreeClock()
        for _ in range(-(-(engine.in_flight + 2) // turn) * turn - 1):
            next(batches)
            yield None
        for _ in range(sweep.repeats):
            clock = _Clock(cpu)
            while True:
                if clock.tick(len(next(batches).labels)):
                    yield None
                # Workers deliver in turn and nearly at once, so only whole turns give a true rate.
                long_enough = len(clock.arrivals) >= sweep.prefetches * engine.in_flight
                if long_enough and clock.arrivals[-1] >= sweep.seconds and len(clock.arrivals) % turn == 0:
                    break
            rows.append(clock.row())
        memory = tree_memory_bytes()
    for row in rows:
        yield {**row, "page_cache": "warm", "first_batch_s": first_batch_s, "peak_memory_bytes": memory}


def single_passes(engine: Engine, sweep: Sweep, setup_s: float, cold: bool) -> Iterator[Row | None]:
    """Each repeat reads every sample once, with workers that have started. Cold ones end if eviction fails."""
    files = engine.files()
    for repeat in range(sweep.repeats):
        if cold:
            engine.stop()
        started = time.perf_counter()
        engine.start()
        start_s = time.perf_counter() - started
        if not cold:
            warm_up(engine)
            engine.start()
        elif not page_cache.evict(files):
            return
        clock = _Clock(TreeClock())
        for batch in engine.epoch(repeat):
            if clock.tick(len(batch.labels)):
                yield None
        yield {
            **clock.row(),
            "page_cache": "cold" if cold else "warm",
            "first_batch_s": setup_s + start_s + clock.arrivals[0],
        }


def busy_memory_bytes(engine: Engine) -> int:
    """In the middle of an untimed epoch, since at the end of one the buffers are already free."""
    with closing(endless(engine)) as batches:
        for _ in range(engine.in_flight + 2):
            next(batches)
        return tree_memory_bytes()
