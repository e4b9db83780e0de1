"""What views, fields and a large catalogue cost `open_loader`: python benchmarks/recipes.py IMAGES

IMAGES has JPEG photographs in class folders. What is compared takes turns, an epoch at a time.
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
from epochs import repeated, time_ratio
from goals import MISSED, report, run_workflow

from feedbench import open_loader
from feedbench.loading.integrity import remember_intact
from feedbench.loading.stores.dataset import Description, ShardEntry, as_texts, checksum, write_catalogue
from feedbench.loading.stores.protocol import to_raw

SAMPLES = 1024
SHARDS, SHARD_SAMPLES = 157, 8161
"""1.28 million, as in ImageNet."""


def exported(images: Path, folder: Path, encoding: str) -> Path:
    form, kept = {"store": "hdf5_packed", "encoding": encoding}, {"keep": ["score", "caption", "box"]}
    run_workflow(folder, "export", images=str(repeated(images, SAMPLES, folder)), export=form, source=kept)
    return (folder / "results/run/export").resolve()


def compare(export: Path, name: str) -> None:
    both, plain, other = open_loader(export, views=[{}, {}]), open_loader(export), open_loader(export, seed=1)
    ratio = time_ratio(lambda: zip(plain, other, strict=True), lambda: both)
    report(f"{name}: speed of two views over two loaders", ratio, low=1.3)
    told = open_loader(export, fields=["index", "path", "crop", "padding", "score", "caption", "box"])
    report(f"{name}: cost of seven fields, %", 100 * (time_ratio(lambda: told, lambda: plain) - 1), high=5)


def synthetic_export(folder: Path) -> None:
    """The catalogue of ImageNet's training split, over pictures of 8 x 8 pixels."""
    picture, entries = np.frombuffer(to_raw(np.zeros((8, 8, 3), np.uint8)), np.uint8), []
    for number in range(SHARDS):
        name, indices = f"train-{number:05d}", number * SHARD_SAMPLES + np.arange(SHARD_SAMPLES)
        files = [folder / f"{name}.npz", folder / f"{name}.h5"]
        same = {"width": 8, "height": 8, "nbytes": len(picture), "format": b"ppm", "key": b""}
        paths = as_texts(
            f"train/n{index % 1000:08d}/n{index % 1000:08d}_{index:07d}.JPEG" for index in indices.tolist()
        )
        columns = {name: np.full(SHARD_SAMPLES, value) for name, value in same.items()}
        write_catalogue(files[0], {"index": indices, "class_id": indices % 1000, "path": paths, **columns})
        with h5py.File(files[1], "w") as file:
            file["offsets"], file["data"] = np.arange(SHARD_SAMPLES + 1) * len(picture), np.tile(picture, SHARD_SAMPLES)
        entries.append(ShardEntry(name, files[1].name, SHARD_SAMPLES, files[1].stat().st_size, 0, checksum(files)))
        remember_intact(folder, "hdf5_packed", entries[-1])
    Description("hdf5_packed", "raw", [f"n{label:08d}" for label in range(1000)], {"train": entries}).write(folder)


def opening_cost(folder: Path) -> tuple[float, float]:
    """Seconds and megabytes up to the first batch, in a process that has done its imports. Mapped files are shared."""

    def private_bytes() -> int:
        memory = psutil.Process().memory_info()
        return int(memory.rss - memory.shared)

    before, started = private_bytes(), time.perf_counter()
    batches = iter(open_loader(folder, size=8, fields=["path"]))
    next(batches)
    return time.perf_counter() - started, (private_bytes() - before) / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for encoding in ("original", "jpeg-256-90"):
            compare(exported(Path(sys.argv[1]), Path(scratch), encoding), encoding)
        synthetic_export(Path(scratch))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes = pool.apply(opening_cost, (Path(scratch),))
    report("1.28 million samples: seconds to the first batch", seconds, high=2)
    report("1.28 million samples: MB for each rank", megabytes, high=150)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
