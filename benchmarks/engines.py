"""`threads` beside FFCV, bare decoding and a busy Python thread: python benchmarks/engines.py IMAGES [FOLDER]

FOLDER keeps the converted sample for another run.
"""

import multiprocessing
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import cv2
import numpy as np
from goals import MISSED, report, run_workflow

from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.pixels.code_path import code_path
from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.pixels.kernel.binding import load_kernel
from feedbench.loading.recipes.views import View
from feedbench.loading.samples.export import ExportSamples
from feedbench.measuring.hardware import usable_cores

GOALS = {
    "original": ("original", 1.3),
    "tiled": ("original", 2.7),
    "jpeg-256-90": ("jpeg-256-90", 1.3),
    "tiled-256-90": ("jpeg-256-90", 2.5),
    "raw-256": ("raw-256", 3.3),
    "yuv-256": ("raw-256", 5),
}
"""For each of our encodings, the one that FFCV reads, and our least lead."""
ROUNDS, SECONDS, CORES = 5, 0.6, usable_cores()
HOLDS_S = (0.001, 0.005, 0.02)


def rate(engine: Engine, seconds: float = SECONDS) -> float:
    """Samples/s once the prefetched batches are used up."""
    batches, samples = engine.epoch(0, -(-200_000 // engine.count)), 0
    for _ in islice(batches, engine.in_flight):
        pass
    started = time.perf_counter()
    for batch in batches:
        samples += len(batch.labels)
        if time.perf_counter() - started > seconds:
            break
    found = samples / (time.perf_counter() - started)
    batches.close()
    return found


def python_seconds(folder: Path, batch_size: int) -> float:
    """For each sample. No other Python thread runs, so this thread's CPU time bounds the holding of the GIL. What the
    operating system takes to put it to sleep and wake it, while it waits without the GIL, is left out."""
    kernel, waited = load_kernel(), [0.0]
    assert kernel
    wait = kernel.await_job

    def counted(*arguments: Any) -> Any:
        waited[0] -= time.thread_time()
        finished = wait(*arguments)
        waited[0] += time.thread_time()
        return finished

    batches = make_engine("threads", ExportSamples(folder), Settings(batch_size, CORES)).epoch(0, 1000)
    deque(islice(batches, 1024 // batch_size), maxlen=0)
    with mock.patch.object(kernel, "await_job", counted):
        started = time.thread_time()
        samples = sum(len(batch.labels) for batch in islice(batches, 4096 // batch_size))
        used = time.thread_time() - started - waited[0]
    batches.close()
    return used / samples


def rate_beside_python(engine: Engine, hold_s: float) -> float:
    """While another thread computes in Python for `hold_s`, and sleeps for as long."""
    done = threading.Event()

    def compute() -> None:
        while not done.is_set():
            until = time.perf_counter() + hold_s
            while time.perf_counter() < until:
                pass
            time.sleep(hold_s)

    (thread := threading.Thread(target=compute)).start()
    found = rate(engine)
    done.set()
    thread.join()
    return found


def decode_barely(folder: Path, core: int) -> float:
    """One core's rate with simplejpeg and OpenCV, from bytes in memory, with no batch, thread, flip or antialiasing."""
    cv2.setNumThreads(0)
    split, target = ExportSamples(folder), np.empty((224, 224, 3), np.uint8)
    renderer = Renderer(split, [View().recipe()], core, mapped=True)
    plan = renderer.plan(np.random.default_rng(core).permutation(20 * len(split)), 0)
    columns = split.formats[plan.positions], plan.pictures.rows[:, 1:3].tolist(), plan.boxes[:, 0].astype(int).tolist()
    work = list(zip(renderer.read(plan), *columns, strict=True))
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        content, form, sides, (left, top, width, height, _) = work[count % len(work)]
        cv2.resize(decode_picture(content, form, *sides)[top : top + height, left : left + width], (224, 224), target)
        count += 1
    return count / (time.perf_counter() - started)


def at_its_best(name: str, folder: Path) -> Engine:
    engines = [make_engine(name, ExportSamples(folder), Settings(size, CORES)) for size in (32, 128)]
    for engine in engines:
        engine.start()
    return max(engines, key=partial(rate, seconds=0.4))


def in_rounds(measures: dict[str, Callable[[], float]]) -> Callable[[str, str], float]:
    """Gives one rate over another, as the median of interleaved rounds."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(ROUNDS)]
    print("samples/s:", ", ".join(f"{name} {median(each[name] for each in rounds):,.0f}" for name in measures))
    return lambda first, second: median(each[first] / each[second] for each in rounds)


def compare(packs: Path, theirs: str, pool: Any) -> Engine:
    """Returns the last of our engines."""

    def stored(store: str, encoding: str) -> Path:
        return next(packs.glob(f"{store}-{encoding}-{'[0-9a-f]' * 6}*/out/store"))

    ours = {name: at_its_best("threads", stored("hdf5_packed", name)) for name in GOALS if GOALS[name][0] == theirs}
    ratio = in_rounds(
        {name: partial(rate, engine) for name, engine in ours.items()}
        | {"FFCV": partial(rate, at_its_best("ffcv", stored("ffcv", theirs)))}
        | {"bare": lambda: sum(pool.map(partial(decode_barely, stored("hdf5_packed", theirs)), range(CORES), 1))}
    )
    report(f"  threads over bare decoding and resizing in {theirs}", ratio(theirs, "bare"), low=0.85)
    for name in ours:
        report(f"  threads in {name} over FFCV in {theirs}", ratio(name, "FFCV"), low=GOALS[name][1])
    held_s = python_seconds(stored("hdf5_packed", name), batch_size=64)
    report(f"  Microseconds of Python per sample in {name}", 1e6 * held_s, high=3)
    return ours[name]


def beside_python(engine: Engine) -> None:
    holding = {f"{1000 * hold:g} ms": partial(rate_beside_python, engine, hold) for hold in HOLDS_S}
    ratio = in_rounds({"alone": partial(rate, engine), **holding})
    for name in holding:
        lost = 1 - ratio(name, "alone")
        report(f"  Share lost to a thread that holds the GIL for {name} in turns", lost, high=0.5 / CORES + 0.1)


def main() -> int:
    print(code_path())
    with tempfile.TemporaryDirectory(dir=".") as name, multiprocessing.get_context("fork").Pool(CORES) as pool:
        folder = Path(sys.argv[2] if sys.argv[2:] else name).absolute()
        loaders = {"stores": ["hdf5_packed", "ffcv"], "encodings": list(GOALS), "search": "grid"}
        run_workflow(folder, "convert", images=str(Path(sys.argv[1]).absolute()), loaders=loaders)
        for theirs in ("original", "jpeg-256-90", "raw-256"):
            engine = compare(folder / "results/cache/pack_store", theirs, pool)
            if theirs != "original":
                beside_python(engine)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
