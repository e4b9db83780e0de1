"""`threads` beside FFCV and bare decoding, and our clock beside a plain loop: python benchmarks/engines.py IMAGES"""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import simplejpeg
from goals import MISSED, report, run_workflow

from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.stores.dataset import StoredSplit
from feedbench.measuring.hardware import usable_cores
from feedbench.studies.loaders.timing import steady_repeats
from feedbench.studies.loaders.trial import Sweep

ENCODINGS = ("original", "jpeg-256-90", "raw-256")
ROUNDS, SECONDS, CORES = 5, 0.8, usable_cores()


def our_clock(engine: Engine, seconds: float = SECONDS) -> float:
    (row,) = filter(None, steady_repeats(engine, Sweep([], [], [], 1, seconds), 0))
    return float(row["samples_per_s"])


def plain_loop(batches: Iterable[Any], count: int) -> float:
    """The loop that a user would write: skip a few batches, then count."""
    iterator = iter(batches)
    list(islice(iterator, 6))
    started = time.perf_counter()
    samples = sum(len(batch[0]) for batch in islice(iterator, count))
    return samples / (time.perf_counter() - started)


def decode_barely(folder: Path, our_decoder: bool, core: int) -> float:
    """One core's rate from bytes in memory, with no batch, thread or flip. The plain decoder takes whole pictures."""
    cv2.setNumThreads(0)
    split = StoredSplit(folder)
    renderer, target = Renderer(split, Settings(1, 1), mapped=True), np.empty((224, 224, 3), np.uint8)
    orders = renderer.orders(np.random.default_rng(core).permutation(20 * len(split)), 0)
    work = list(zip(renderer.read(orders), orders, strict=True))
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        content, order = work[count % len(work)]
        if our_decoder or order[1] != b"jpg":
            pixels = renderer.decode(content, order)
        else:
            left, top, width, height, _ = order[4]
            pixels = simplejpeg.decode_jpeg(content)[top : top + height, left : left + width]
        cv2.resize(pixels, (224, 224), target)
        count += 1
    return count / (time.perf_counter() - started)


def at_its_best(name: str, folder: Path) -> Engine:
    counts = [CORES] if name == "ffcv" else [CORES, CORES + 1]
    engines = [
        make_engine(name, StoredSplit(folder), Settings(size, workers)) for size in (32, 128) for workers in counts
    ]
    return max(engines, key=partial(our_clock, seconds=0.4))


def ratios(rates: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The first rate over each other one, as the median of interleaved rounds."""
    rounds = [{name: measure() for name, measure in rates.items()} for _ in range(ROUNDS)]
    print("  samples/s:", ", ".join(f"{name} {median(each[name] for each in rounds):,.0f}" for name in rates))
    return {name: median(next(iter(each.values())) / each[name] for each in rounds) for name in rates}


def compare(packs: Path, encoding: str, pool: Any) -> None:
    packed, ffcv = (next(packs.glob(f"{store}-{encoding}-*/out/store")) for store in ("hdf5_packed", "ffcv"))
    print(encoding)
    found = ratios(
        {
            "threads": partial(our_clock, at_its_best("threads", packed)),
            "FFCV": partial(our_clock, at_its_best("ffcv", ffcv)),
            "bare": lambda: sum(pool.map(partial(decode_barely, packed, False), range(CORES), 1)),
            "bare, cropping": lambda: sum(pool.map(partial(decode_barely, packed, True), range(CORES), 1)),
        }
    )
    report(f"  threads over FFCV in {encoding}", found["FFCV"], low=1.3)
    report(f"  threads over bare decoding and resizing in {encoding}", found["bare"], low=0.85)
    print(f"  threads over the same with its own cropping decoder: {found['bare, cropping']:.2f}")


def main() -> int:
    with tempfile.TemporaryDirectory(dir=".") as name, multiprocessing.get_context("fork").Pool(CORES) as pool:
        folder, loaders = Path(name).absolute(), {"stores": ["hdf5_packed", "ffcv"]}
        run_workflow(folder, "convert", images=str(Path(sys.argv[1]).absolute()), loaders=loaders)
        packs = folder / "results/cache/pack_store"
        for encoding in ENCODINGS:
            compare(packs, encoding, pool)
        for engine_name in ("threads", "torch", "ffcv"):
            split = StoredSplit(
                next(packs.glob("ffcv-jpeg*/out/store" if engine_name == "ffcv" else "hdf5*jpeg*/out/store"))
            )
            engine = make_engine(engine_name, split, Settings(64, CORES))
            loop = partial(lambda engine: plain_loop(engine.epoch(0, 100), 48), engine)
            found = ratios({"our clock": partial(our_clock, engine), "plain loop": loop})
            report(f"Our rate over a plain loop's for {engine_name}", found["plain loop"], 0.9, 1.1)
            engine.stop()
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
