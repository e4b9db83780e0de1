"""Where a sample's time goes, and the rates that bare decoding and the disk would allow."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import Renderer, single_threaded_opencv
from feedbench.loading.engines.stored import StreamedBatches
from feedbench.loading.stores.dataset import StoredSplit
from feedbench.measuring import page_cache
from feedbench.measuring.hardware import usable_cores
from feedbench.studies.loaders.trial import Row

_STEPS = ("read_s", "decode_s", "transform_s")


@dataclass(frozen=True)
class Steps:
    read: Callable[[], Iterator[tuple[Any, Any]]]
    """Endless pairs of a content and what else the other steps need."""
    decode: Callable[[Any, Any], Any]
    transform: Callable[[Any, Any], Any]


def stored_steps(split: StoredSplit, settings: Settings, mapped: bool) -> Steps:
    renderer, target = Renderer(split, settings, mapped), np.empty((settings.size, settings.size, 3), np.uint8)
    draws = np.arange(min(len(split), 2048))
    orders = renderer.orders(draws, 0)
    stream = StreamedBatches(split, settings) if split.kind.streams else None

    def read() -> Iterator[tuple[Any, Any]]:
        while True:
            contents = (content for _, content, _ in stream.read(draws)) if stream else renderer.read(orders)
            yield from zip(contents, orders, strict=True)

    return Steps(read, renderer.decode, lambda pixels, order: renderer.finish(pixels, order, target))


def source_steps(dataset: Any) -> Steps:
    return Steps(
        lambda: ((dataset.read(number % len(dataset.entries)), None) for number in count()),
        lambda content, _: dataset.decode(content),
        lambda image, _: dataset.finish(image),
    )


def _time_steps(steps: Steps, skipped: int, seconds: float, barrier: Any, results: Connection) -> None:
    single_threaded_opencv()
    contents, totals, samples = steps.read(), np.zeros(3), 0
    for _ in range(skipped):
        next(contents)
    content, facts = next(contents)
    steps.transform(steps.decode(content, facts), facts)
    barrier.wait()
    while totals.sum() < seconds:
        times = [time.perf_counter()]
        content, facts = next(contents)
        times.append(time.perf_counter())
        pixels = steps.decode(content, facts)
        times.append(time.perf_counter())
        steps.transform(pixels, facts)
        totals += np.diff([*times, time.perf_counter()])
        samples += 1
    results.send((totals, samples))


def step_times(steps: Steps, samples: int, seconds: float) -> Row:
    """Seconds per sample in each step. Every core runs them at once, as cores that share a chip slow each other."""
    context, cores = multiprocessing.get_context("fork"), usable_cores()
    barrier, pipes, processes = context.Barrier(cores), [], []
    for core in range(cores):
        ours, theirs = context.Pipe(duplex=False)
        arguments = (steps, core * min(samples, 2048) // cores, seconds, barrier, theirs)
        processes.append(context.Process(target=_time_steps, args=arguments, daemon=True))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    totals, counts = zip(*(pipe.recv() for pipe in pipes), strict=True)
    for process in processes:
        process.join()
    means = np.sum(totals, axis=0) / sum(counts)
    return {**dict(zip(_STEPS, means.tolist(), strict=True)), "decode_limit_samples_per_s": cores / means[1:].sum()}


def disk_limit(engine: Engine) -> float | None:
    """Samples/s when one reader takes the cold files from end to end. None where they cannot be evicted."""
    files = engine.files()
    if not page_cache.evict(files):
        return None
    started = time.perf_counter()
    page_cache.read_through(files)
    return engine.count / (time.perf_counter() - started)
