"""The same crop of a picture, cut once from the source and once from an encoding of it."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from feedbench.loading.engines.protocol import Settings
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.stores.dataset import Description, StoredSplit
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.encoding.shard_writer import ShardWriter


@dataclass(frozen=True)
class Pair:
    source: np.ndarray
    stored: np.ndarray

    @property
    def squared_error(self) -> float:
        return cv2.norm(self.source, self.stored, cv2.NORM_L2SQR) / self.source.size

    @property
    def detail_kept(self) -> float:
        """How much of the source's Laplacian is found again in the stored crop's.

        A ratio of their variances would count JPEG's blocks and ringing as detail. A projection does not.
        """
        ours, theirs = (
            cv2.Laplacian(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), cv2.CV_64F) for each in (self.source, self.stored)
        )
        energy = float((ours * ours).sum())
        return float(np.clip((ours * theirs).sum() / energy, 0, 1)) if energy else 1.0


def pack_first(part: Path, encoding: str, classes: list[str], count: int, folder: Path) -> StoredSplit:
    """The first pictures of an encoded part, as a dataset that the engines can read."""
    folder.mkdir()
    shard = ShardWriter("hdf5_packed", [part / "part"], classes, WriteOptions()).write(folder, "train", "first", count)
    Description("hdf5_packed", encoding, classes, {"train": [shard]}).write(folder)
    return StoredSplit(folder)


class Cutter:
    """Cuts one pipeline's crops from one encoding, as the engines do, and the same regions from the source."""

    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        self._split, self._settings, self._renderer = split, settings, Renderer(split, settings)
        self._orders = self._renderer.orders(np.arange(len(split)), 0)

    def pair(self, position: int, source: np.ndarray) -> Pair:
        order, size = self._orders[position], self._settings.size
        stored = np.empty((1, size, size, 3), np.uint8)
        self._renderer.fill(stored, [order])
        left, top, width, height, flip = order[4]
        # The box is whole in stored pixels. Rounding it in the source's would shift the crop, and count that as loss.
        high, wide = source.shape[:2]
        x0, x1 = (edge * wide / int(self._split.widths[position]) for edge in (left, left + width))
        y0, y1 = (edge * high / int(self._split.heights[position]) for edge in (top, top + height))
        column, row = int(x0), int(y0)
        region = Image.fromarray(source[row : math.ceil(y1), column : math.ceil(x1)])
        box = (x0 - column, y0 - row, x1 - column, y1 - row)
        cut = np.asarray(region.resize((size, size), Image.Resampling[self._settings.interpolation.upper()], box))
        return Pair(np.ascontiguousarray(cut[:, ::-1]) if flip else cut, stored[0])
