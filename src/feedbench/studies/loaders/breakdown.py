"""Where a sample's time goes, and the rates that bare decoding and the disk would allow."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from feedbench.loading.engines.filling import Plan
from feedbench.loading.engines.moving import Mover
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import Renderer, single_threaded_opencv
from feedbench.loading.recipes.recipe import Values
from feedbench.loading.recipes.with_targets import as_target
from feedbench.loading.samples.protocol import Samples
from feedbench.measuring import page_cache
from feedbench.measuring.hardware import usable_cores
from feedbench.studies.loaders.trial import Row

_STEPS = ("read_s", "decode_s", "transform_s", "augment_s")
"""The last is a part of the one before."""
_CHUNK = 8
# A stock step whose name has none of these words is an augmentation.
_PLAIN_STEP = re.compile("Crop|Resize|Scale[A-Z]|Proportional|Pad|Flip|Tensor|ToImage|Dtype|Normalize")

Steps = Callable[[int], Iterator[np.ndarray]]
"""From a sample to start at, and without end: the seconds of each step, and the number of samples that they cover."""


def _rendering(
    renderer: Renderer, plan: Plan, moved: Sequence[str]
) -> Callable[[slice, list[np.ndarray] | None], np.ndarray]:
    """For a part of the plan and its contents: the seconds of decoding, and of all the rest."""
    _, targets = renderer.allocate(plan[:_CHUNK])
    mover = Mover(renderer.samples, renderer.recipes, moved)

    def render(part: slice, held: list[np.ndarray] | None) -> np.ndarray:
        own, started, before_s = plan[part], time.perf_counter(), renderer.decode_s
        mover.fill(own := mover.started(own))
        renderer.render([None if each is None else each[: len(own)] for each in targets], own, held)
        decode_s = renderer.decode_s - before_s
        return np.array([decode_s, time.perf_counter() - started - decode_s])

    return render


def stored_steps(samples: Samples, settings: Settings, mapped: bool) -> Steps:
    """The augmentation is what the recipes take beyond their first crop alone."""
    crops = [replace(each, steps=(), python=None, values=each.values or Values()) for each in settings.recipes]
    augmented = any(each.steps or each.python for each in settings.recipes)
    whole, bare = (Renderer(samples, each, settings.seed, mapped) for each in (settings.recipes, crops))

    def steps(first: int) -> Iterator[np.ndarray]:
        draws = np.roll(np.arange(min(len(samples), 2048)), -first)
        render = _rendering(whole, plan := whole.plan(draws, 0), settings.moved)
        apart = augmented and all(each.size for each in crops)
        crop = _rendering(bare, bare.plan(draws, 0), settings.moved) if apart else None
        # Handing over their bytes would keep the kernel from using the index of files that are read in place.
        by_kernel = plan.pictures.spans is not None and plan.pictures.spans.slots is not None
        while True:
            contents = whole.read(plan)
            for start in range(0, len(draws), _CHUNK):
                part, started = slice(start, start + _CHUNK), time.perf_counter()
                held, read_s = list(islice(contents, len(draws[part]))), time.perf_counter() - started
                decode_s, transform_s = render(part, None if by_kernel else held)
                crop_s = crop(part, None if by_kernel else held)[1] if crop else transform_s * (not augmented)
                # The kernel has read those files once more.
                again_s = min(read_s, transform_s, crop_s) * by_kernel
                yield np.array([read_s, decode_s, transform_s - again_s, transform_s - crop_s, len(held)])

    return steps


def _flat(transform: Any) -> list[Any]:
    inner = getattr(transform, "functions", None) or (type(transform).__name__ == "Compose" and transform.transforms)
    return [step for each in inner for step in _flat(each)] if inner else [transform]


def source_steps(dataset: Any) -> Steps:
    views = [
        [(step, not _PLAIN_STEP.search(type(step).__name__)) for step in _flat(each)] for each in dataset.pipelines
    ]

    def steps(first: int) -> Iterator[np.ndarray]:
        for number in count(first):
            started = time.perf_counter()
            content, read = dataset.read(position := number % len(dataset.entries)), time.perf_counter()
            image, decoded, augment_s = dataset.decode(content), time.perf_counter(), 0.0
            moved = dataset.targets and dataset.targets.load(position, image)
            for view in views:
                sample = (image, as_target(moved, image)) if moved else image
                for step, augments in view:
                    before = time.perf_counter()
                    sample = step(*sample) if moved else step(sample)
                    augment_s += (time.perf_counter() - before) * augments
            yield np.array([read - started, decoded - read, time.perf_counter() - decoded, augment_s, 1])

    return steps


def _time_steps(steps: Steps, first: int, seconds: float, barrier: Any, results: Connection) -> None:
    single_threaded_opencv()
    running, totals = steps(first), np.zeros(5)
    next(running)
    barrier.wait()
    while totals[:3].sum() < seconds:
        totals += next(running)
    results.send((totals[:4], totals[4]))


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
    row = dict(zip(_STEPS, means.clip(min=0).tolist(), strict=True))
    return row | {"decode_limit_samples_per_s": cores / (row["decode_s"] + row["transform_s"] - row["augment_s"])}


def disk_limit(engine: Engine) -> float | None:
    """Samples/s when one reader takes the cold files from end to end. None where they cannot be evicted."""
    files = engine.files()
    if not page_cache.evict(files):
        return None
    started = time.perf_counter()
    page_cache.read_through(files)
    return engine.count / (time.perf_counter() - started)
