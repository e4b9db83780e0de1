"""The same crop of a picture, cut once from the source and once from an encoding of it; and augmented crops."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from feedbench.loading.engines.rendering import Renderer, collated
from feedbench.loading.pixels.render import render_pixels
from feedbench.loading.recipes.recipe import Recipe, Values
from feedbench.loading.recipes.views import View
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.dataset import Description
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.studies.advice.settings import AUGMENTED

_SHOWN_CROPS = 10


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
        self._renderer = Renderer(split, [view.recipe()], seed)
        self._plan = self._renderer.plan(np.arange(len(split)), 0)

    def pair(self, position: int, source: np.ndarray) -> Pair:
        plan, (output,) = self._plan[position : position + 1], self._renderer.fixed_outputs
        assert output
        (stored,), row = self._renderer.batch(plan), plan.rows[0][0].copy()
        # The row starts with its box. Rounding that to the source's pixels would shift it, and count that as loss.
        row[1:5] = row[1:5] * (source.shape[1::-1] * 2) / np.tile(plan.pictures.rows[0, 1:3], 2)
        return Pair(render_pixels(source, row, output), stored[0].permute(1, 2, 0).numpy())


def _as_picture(result: Any, values: Values | None) -> np.ndarray:
    """Undoes the normalising. Where Python chose the values, their range stands in for it."""
    while isinstance(result, list | tuple):
        result = result[0]
    tensor = collated([result])[0]
    pixels = tensor.float().permute(1, 2, 0).numpy()
    if tensor.is_floating_point() and values:
        pixels = 255 * (pixels * values.std + values.mean)
    elif tensor.is_floating_point():
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return np.broadcast_to(pixels.clip(0, 255).round().astype(np.uint8), (*pixels.shape[:2], 3))


def augmented_crops(samples: ExportSamples, recipes: Sequence[Recipe], seed: int) -> dict[str, np.ndarray]:
    """Each view of the first pictures, as it is delivered. Nothing if the recipes only crop."""
    if not any(recipe.steps or recipe.python for recipe in recipes):
        return {}
    renderer, crops = Renderer(samples, recipes, seed), list[np.ndarray]()
    # The candidates' rows tell why the user's code fails, and it need not return a picture at all.
    with suppress(Exception):
        views = renderer.items(renderer.plan(np.arange(-(-_SHOWN_CROPS // len(recipes))), 0))
        for results in zip(*views, strict=True):
            crops += [_as_picture(each, recipe.values) for each, recipe in zip(results, recipes, strict=True)]
    return {f"{AUGMENTED} {number}": crop for number, crop in enumerate(crops)}
