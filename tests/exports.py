"""Exports without starting Snakemake, and a synthetic dataset whose every sample can be told from its pixels."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from in_process import InProcess
from PIL import Image

COUNT = 47
KEPT = ["score", "caption", "boxes", "tags"]


def label_of(index):
    """The classes have 6, 11 and 30 samples."""
    return int(index >= 6) + int(index >= 17)


def box_of(index):
    """Left, top, width and height of the red object."""
    return [10 + index, 12 + index % 20, 36, 30]


def boxes_of(index):
    return [box_of(index)] * (1 + index % 3)


def index_in(images):
    """Blue tells the index, everywhere in the picture."""
    return (images[:, 2].float().mean((1, 2)) / 5).round().long().tolist()


def make_marked(root):
    """A table of pictures, with columns to keep."""
    root.mkdir(parents=True)
    for index in range(COUNT):
        pixels = np.full((80 + index % 3 * 8, 112, 3), (0, 0, 5 * index), np.uint8)
        left, top, width, height = box_of(index)
        pixels[top : top + height, left : left + width, 0] = 255
        Image.fromarray(pixels).save(root / f"é{index}.png")
    rows = [
        {
            "path": f"é{index}.png",
            "label": "abc"[label_of(index)],
            "score": index / 4,
            "caption": f'picture "{index}" ✓',
            "boxes": boxes_of(index),
            "tags": [index % 2, index % 3],
        }
        for index in range(COUNT)
    ]
    pq.write_table(pa.Table.from_pylist(rows), root / "table.parquet")
    return root / "table.parquet"


def export(work, images, store="hdf5_packed", encoding="raw-40", shard_samples=10, to=None, **config):
    """The export's folder, or the one that stands for it if it went `to` a URL."""
    form = {"store": store, "encoding": encoding, "shard_samples": shard_samples, "dir": to}
    return InProcess(work, images=images, export=form, **config).export()
