"""What reading in place costs beside the decoding: the index's size, and the start on a folder of many files.

python benchmarks/in_place_scale.py IMAGES [--files 200000] [--folder KEPT_BETWEEN_RUNS]

The many files are hard links to those of IMAGES, a folder of class folders.
"""

import argparse
import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from goals import MISSED, report
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import feedbench
from feedbench.files import files_under

_CLASSES, _ROUNDS, _BATCH_SIZE = 1000, 3, 64


def linked(images: Path, count: int, parent: Path) -> Path:
    if not (folder := parent / str(count)).exists():
        originals = files_under(shutil.copytree(images, parent / "originals", dirs_exist_ok=True))
        for number in range(count):
            file = folder / f"n{number % _CLASSES:08d}" / f"picture_{number:08d}.JPEG"
            if number < _CLASSES:
                file.parent.mkdir(parents=True)
            file.hardlink_to(originals[number % len(originals)])
    return folder


def stock(folder: Path) -> Iterable[Any]:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    return DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), _BATCH_SIZE, True, num_workers=2)


def in_place(folder: Path, scratch: Path) -> Iterable[Any]:
    return feedbench.open_loader(folder, batch_size=_BATCH_SIZE, workers=2, cache_dir=tempfile.mkdtemp(dir=scratch))


def first_batch_s(opened: Callable[[], Iterable[Any]]) -> float:
    started = time.perf_counter()
    batches = iter(opened())
    next(batches)
    return time.perf_counter() - started


def peak_bytes(opened: Callable[[], Iterable[Any]]) -> int:
    """Of what Python and NumPy allocate."""
    tracemalloc.start()
    first_batch_s(opened)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def bytes_under(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_under(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for _ in feedbench.open_loader(arguments.images, cache_dir=scratch / "whole"):
            pass
        share = bytes_under(scratch / "whole") / bytes_under(arguments.images)
        report("the index, in percent of the source", 100 * share, high=4)

        few, many = (linked(arguments.images, arguments.files // part, arguments.folder or scratch) for part in (10, 1))
        readers = [partial(stock, many), partial(in_place, many, scratch), partial(in_place, few, scratch)]
        rounds = [[first_batch_s(each) for each in readers] for _ in range(_ROUNDS)]
        stock_s, many_s, few_s = map(median, zip(*rounds, strict=True))
        print(f"the first batch of {arguments.files:,} files: {many_s:.2f} s, and {stock_s:.2f} s from ImageFolder")
        report("the first batch, over ImageFolder's", many_s / stock_s, high=1.5)
        report("its time for ten times the files", many_s / few_s, high=12)
        report("its memory for ten times the files", peak_bytes(readers[1]) / peak_bytes(readers[2]), high=12)
    raise SystemExit(bool(MISSED))


if __name__ == "__main__":
    main()
