"""Where a sample's time goes, and the rates that bare decoding and the disk would allow."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import Renderer, single_threaded_opencv
from feedbench.loading.samples.export import ExportSamples
from feedbench.measuring import page_cache
from feedbench.measuring.hardware import usable_cores
from feedbench.studies.loaders.trial import Row

_STEPS = ("read_s", "decode_s", "transform_s")
_CHUNK = 8

Steps = Callable[[int], Iterator[np.ndarray]]
"""From a sample to start at, and without end: the seconds of each step, and the number of samples that they cover."""


def stored_steps(split: ExportSamples, settings: Settings, mapped: bool) -> Steps:
    renderer = Renderer(split, settings.recipes, settings.seed, mapped)

    def steps(first: int) -> Iterator[np.ndarray]:
        draws = np.roll(np.arange(min(len(split), 2048)), -first)
        plan = renderer.plan(draws, 0)
        _, targets = renderer.allocate(plan[:_CHUNK])
        while True:
            contents = renderer.read(plan)
            for start in range(0, len(draws), _CHUNK):
                own, started = plan[start : start + _CHUNK], time.perf_counter()
                held, read = list(islice(contents, len(own))), time.perf_counter()
                decode_s = -renderer.decode_s
                renderer.render([None if each is None else each[: len(own)] for each in targets], own, held)
                decode_s += renderer.decode_s
                yield np.array([read - started, decode_s, time.perf_counter() - read - decode_s, len(own)])

    return steps


def source_steps(dataset: Any) -> Steps:
    def steps(first: int) -> Iterator[np.ndarray]:
        for number in count(first):
            started = time.perf_counter()
            content, read = dataset.read(number % len(dataset.entries)), time.perf_counter()
            image, decoded = dataset.decode(content), time.perf_counter()
            dataset.finish(image)
            yield np.array([read - started, decoded - read, time.perf_counter() - decoded, 1])

    return steps


def _time_steps(steps: Steps, first: int, seconds: float, barrier: Any, results: Connection) -> None:
    single_threaded_opencv()
    running, totals = steps(first), np.zeros(4)
    next(running)
    barrier.wait()
    while totals[:3].sum() < seconds:
        totals += next(running)
    results.send((totals[:3], totals[3]))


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
