"""The same crop of a picture, cut once from the source and once from an encoding of it."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from feedbench.loading.engines.rendering import Renderer, cut_into
from feedbench.loading.pixels.views import View
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.dataset import Description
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


def pack_first(part: Path, encoding: str, classes: list[str], count: int, folder: Path) -> ExportSamples:
    """The first pictures of an encoded part, as a dataset that the engines can read."""
    folder.mkdir()
    shard = ShardWriter("hdf5_packed", [part / "part"], classes, WriteOptions()).write(folder, "train", "first", count)
    Description("hdf5_packed", encoding, classes, {"train": [shard]}).write(folder)
    return ExportSamples(folder)


class Cutter:
    """Cuts one pipeline's crops from one encoding, as the engines do, and the same regions from the source."""

    def __init__(self, split: ExportSamples, view: View, seed: int) -> None:
        self._split, self._view, self._renderer = split, view, Renderer(split, [view], seed)
        self._plan = self._renderer.plan(np.arange(len(split)), 0)

    def pair(self, position: int, source: np.ndarray) -> Pair:
        plan, (stored, cut) = self._plan[position : position + 1], np.empty((2, 1, *self._view.size, 3), np.uint8)
        self._renderer.fill([stored], plan)
        # Rounding the box to the source's pixels would shift the crop, and count that as loss.
        sides = np.array([self._split.widths[position], self._split.heights[position]] * 2)
        *box, flip = plan.boxes[0, 0].tolist()
        cut_into(source, self._view, [*(np.array(box) * (source.shape[1::-1] * 2) / sides), flip], cut[0])
        return Pair(cut[0], stored[0])
