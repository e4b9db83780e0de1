"""A folder read in place, and `tiled`, beside ImageFolder: python benchmarks/in_place.py IMAGES FOLDER [options]

IMAGES has JPEG photographs in class folders. FOLDER must lie on a disk, and keeps the copies for another run.
What is compared takes turns, a whole epoch at a time. benchmarks/in_place_scale.py has the index's size and the start.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from goals import MISSED, command, report
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from feedbench import open_loader
from feedbench.loading.pixels.kernel.build import compiler
from feedbench.measuring.hardware import usable_cores
from feedbench.measuring.page_cache import evict

SAMPLES, PHOTOGRAPHS, BATCH_SIZE, CORES = 2000, 96, 64, usable_cores()
SLOW = "slow-to-open"
SLOW_OPENING = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
#define DELAYED(name) int name(const char *path, int flags, int mode) { \\
    static int (*real)(const char *, int, ...); \\
    if (!real) real = dlsym(RTLD_NEXT, #name); \\
    if (strstr(path, "/slow-to-open/")) usleep(2000); \\
    return real(path, flags, mode); }
DELAYED(open) DELAYED(open64)
"""
RELEASED_EPOCHS = """
import sys, time, feedbench
loaders = {}
for line in sys.stdin:
    pipeline, batch_size, workers, path = line.rstrip().split(" ", 3)
    if line not in loaders:
        loaders[line] = feedbench.open_loader(path, pipeline=pipeline, batch_size=int(batch_size), workers=int(workers))
    started = time.perf_counter()
    print(sum(len(batch[1]) for batch in loaders[line]) / (time.perf_counter() - started), flush=True)
"""
Measure = Callable[[], float]


def rate(loader: Iterable[Any]) -> float:
    started = time.perf_counter()
    return sum(len(batch[1]) for batch in loader) / (time.perf_counter() - started)


def stock(folder: Path, workers: int) -> Measure:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    return partial(rate, DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=True))


def ours(path: Path, cache: Path | str, batch_size: int = BATCH_SIZE, pipeline: str = "train") -> Measure:
    return partial(rate, open_loader(path, batch_size=batch_size, workers=CORES, pipeline=pipeline, cache_dir=cache))


def first_epoch(folder: Path, batch_size: int = BATCH_SIZE) -> float:
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
        return ours(folder, cache, batch_size)()


def from_cold(folder: Path, measure: Measure) -> float:
    if not evict(folder.rglob("*.jpg")):
        sys.exit(f"{folder} stays in the page cache; choose a folder on a disk.")
    return measure()


def in_rounds(measures: dict[str, Measure], rounds: int) -> Callable[..., float]:
    """Gives one rate over the best of some others, as the median of interleaved rounds after one to warm up."""
    found = [{name: measure() for name, measure in measures.items()} for _ in range(1 + rounds)][1:]
    print("samples/s:", ", ".join(f"{name} {median(each[name] for each in found):,.0f}" for name in measures))
    return lambda name, *others: median(each[name] / max(each[other] for other in others) for each in found)


def copied(files: list[Path], count: int, folder: Path) -> Path:
    if not folder.exists():
        for number in range(count):
            (own := folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            # Bytes after its end make each copy a file of its own to the audit.
            (own / f"{number}.jpg").write_bytes(files[number % len(files)].read_bytes() + str(number).encode())
        os.sync()
    return folder


def photographs(files: list[Path], folder: Path) -> Path:
    """Mosaics of 12 megapixels, with about the bytes of a camera's."""
    mosaics = [folder.with_name(f"mosaic-{number}.jpg") for number in range(4)]
    for number, path in enumerate(mosaics):
        if not path.exists():
            mosaic = Image.new("RGB", (4000, 3000))
            for place in range(20):
                picture = Image.open(files[(20 * number + place) % len(files)]).resize((800, 750))
                mosaic.paste(picture, (place % 5 * 800, place // 5 * 750))
            mosaic.save(path, quality=93)
    return copied(mosaics, PHOTOGRAPHS, folder)


class Bench:
    def __init__(self, images: Path, folder: Path, released: Path | None, rounds: int) -> None:
        self.files = sorted(file for file in images.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
        self.folder, self.rounds, self.cache = folder, rounds, folder / "cache"
        self.images = copied(self.files, SAMPLES, folder / "images")
        self.writer = os.environ | ({"PYTHONPATH": str(released / "src")} if released else {})
        self._released: subprocess.Popen[str] | None = None

    def exported(self, images: Path, encoding: str) -> Path:
        work, name = self.folder / "workflow", f"{images.name}-{encoding}"
        if not (export := work / "results" / name / "export").exists():
            form = {"store": "hdf5_packed", "encoding": encoding}
            subprocess.run(
                command(work, "export", name=name, images=str(images), export=form), env=self.writer, check=True
            )
        return export

    def by_release(self, export: Path, batch_size: int, pipeline: str) -> float:
        program, pipe = [sys.executable, "-c", RELEASED_EPOCHS], subprocess.PIPE
        self._released = self._released or subprocess.Popen(
            program, stdin=pipe, stdout=pipe, text=True, env=self.writer
        )
        assert self._released.stdin and self._released.stdout  # noqa: PT018
        print(pipeline, batch_size, CORES, export, file=self._released.stdin, flush=True)
        return float(self._released.stdout.readline())

    def warm(self) -> None:
        goals = {"first epoch": 2, "later epochs": 6, "original": 0, "tiled": 6, "tiled-256-90": 19}
        measures: dict[str, Measure] = {
            "first epoch": partial(first_epoch, self.images),
            "later epochs": ours(self.images, self.cache),
        }
        measures |= {name: ours(self.exported(self.images, name), self.cache) for name in list(goals)[2:]}
        ratio = in_rounds({"ImageFolder": stock(self.images, CORES)} | measures, self.rounds)
        for name, goal in goals.items():
            report(f"  {name} over ImageFolder", ratio(name, "ImageFolder"), low=goal)

    def _waiting(self, folder: Path, around: Callable[[Measure], float]) -> None:
        theirs = {f"ImageFolder with {count} workers": stock(folder, count) for count in (2 * CORES, 4 * CORES)}
        measures: dict[str, Measure] = {
            "first epoch": partial(first_epoch, folder),
            "later epochs": ours(folder, self.cache),
        }
        ratio = in_rounds({name: partial(around, each) for name, each in (theirs | measures).items()}, self.rounds)
        for name in measures:
            report(f"  {name} over ImageFolder at its best", ratio(name, *theirs), low=2)

    def slow(self) -> None:
        """Each opening of a picture takes 2 ms longer."""
        if not (folder := self.folder / SLOW).exists():
            shutil.copytree(self.images, folder, copy_function=os.link)
        started = time.perf_counter()
        (folder / "0/0.jpg").open("rb").close()
        assert time.perf_counter() - started > 0.002
        self._waiting(folder, lambda measure: measure())

    def cold(self) -> None:
        self._waiting(self.images, partial(from_cold, self.images))

    def released(self) -> None:
        large, tiled = photographs(self.files, self.folder / "large"), self.exported(self.images, "tiled")
        plain, large_plain = self.exported(self.images, "original"), self.exported(large, "original")
        measures: dict[str, Measure] = {
            "eval, tiled": ours(tiled, self.cache, pipeline="eval"),
            "eval, tiled, before": partial(self.by_release, tiled, BATCH_SIZE, "eval"),
            "eval, in place": ours(self.images, self.cache, pipeline="eval"),
            "eval, original, before": partial(self.by_release, plain, BATCH_SIZE, "eval"),
            "12 MP, first epoch": partial(first_epoch, large, 8),
            "12 MP, later epochs": ours(large, self.cache, 8),
            "12 MP, original": ours(large_plain, self.cache, 8),
            "12 MP, original, before": partial(self.by_release, large_plain, 8, "train"),
        }
        ratio = in_rounds(measures, self.rounds)
        for name, before, goal in (
            ("eval, tiled", "eval, tiled, before", 1.5),
            ("eval, in place", "eval, original, before", 1.5),
            *((f"12 MP, {way}", "12 MP, original, before", 1) for way in ("first epoch", "later epochs", "original")),
        ):
            report(f"  {name} over {before}", ratio(name, before), low=goal)


def restart_with_slow_opening(folder: Path) -> None:
    library = folder / f"{SLOW}.so"
    if str(library) not in (loaded := os.environ.get("LD_PRELOAD", "")):
        build = [*compiler(), "-shared", "-fPIC", "-x", "c", "-", "-o", str(library), "-ldl"]
        subprocess.run(build, input=SLOW_OPENING, text=True, check=True)
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": f"{library} {loaded}"})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=["warm", "slow", "cold", "released"])
    parser.add_argument(
        "--released", type=Path, help="a built checkout of an earlier release, which writes the exports"
    )
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    parts = given.parts or ["warm", "slow", "cold", *["released"] * bool(given.released)]
    if "released" in parts and not given.released:
        parser.error("the part released needs --released")
    (folder := given.folder.absolute()).mkdir(parents=True, exist_ok=True)
    if "slow" in parts:
        restart_with_slow_opening(folder)
    bench = Bench(given.images, folder, given.released, given.rounds)
    for part in parts:
        print(part)
        getattr(bench, part)()
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
