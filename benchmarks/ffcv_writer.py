"""Converting to FFCV beside FFCV's own writer: python benchmarks/ffcv_writer.py IMAGES

Both decode the same files, shrink them to a long side of 256 and store JPEG of quality 90, on all cores.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from goals import MISSED, report
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from feedbench.loading.encoding_names import parse_encoding
from feedbench.measuring.hardware import usable_cores
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.sources.protocol import Source, list_entries

SAMPLES, ROUNDS = 2000, 3


def ours(images: Path, folder: Path) -> float:
    started, source = time.perf_counter(), Source("folder", str(images), 10**8)
    listing = list_entries(source)
    rows = listing.entries.iloc[np.arange(SAMPLES) % len(listing.entries)].assign(index=np.arange(SAMPLES))
    list(
        write_part(source, rows, parse_encoding("mixed-256-1-90"), 0, folder / "part", usable_cores(), lambda *_: None)
    )
    ShardWriter("ffcv", [folder / "part"], listing.classes, WriteOptions()).write(folder, "train", "ours", SAMPLES)
    return time.perf_counter() - started


def theirs(images: Path, folder: Path) -> float:
    started, dataset = time.perf_counter(), ImageFolder(images)
    fields = {"image": RGBImageField("jpg", max_resolution=256, jpeg_quality=90), "label": IntField()}
    writer = DatasetWriter(str(folder / "theirs.ffcv"), fields, num_workers=usable_cores())
    writer.from_indexed_dataset(Subset(dataset, [number % len(dataset) for number in range(SAMPLES)]))
    return time.perf_counter() - started


def main() -> int:
    images = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        rounds = [(ours(images, Path(folder)), theirs(images, Path(folder))) for _ in range(ROUNDS)]
    print("Seconds (ours, FFCV's):", ", ".join(f"({first:.2f}, {second:.2f})" for first, second in rounds))
    report("Our time over that of FFCV's writer", median(first / second for first, second in rounds), high=1)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
