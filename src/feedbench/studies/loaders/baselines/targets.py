"""The masks and boxes of a baseline, which torchvision v2 moves as tv_tensors."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import ExifTags, Image, ImageOps
from torch.utils.data import default_collate

from feedbench.loading.engines.moving import Ragged
from feedbench.loading.engines.protocol import Settings
from feedbench.loading.pictures.masks import colours_of, fitted, mask_values
from feedbench.loading.recipes.functions import Chain
from feedbench.loading.recipes.stock import v2_steps
from feedbench.loading.recipes.with_targets import Moved, call, refuse_blind
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK
from feedbench.preparing.sources.protocol import Source


def _collated(name: str, each: list[torch.Tensor]) -> Any:
    return default_collate(each) if name == MASK else Ragged(torch.cat(each).numpy(), list(map(len, each)))


class SourceTargets:
    def __init__(self, source: Source, rows: pd.DataFrame, settings: Settings) -> None:
        self._columns = {name: rows[name].tolist() for name in settings.moved}
        self._colours, self._max_pixels = colours_of(source.mask_colours), source.max_pixels
        self.pipelines = [Chain(tuple(v2_steps(recipe.stock()))) for recipe in settings.recipes]
        refuse_blind([step for chain in self.pipelines for step in chain.functions])

    def load(self, position: int, image: Image.Image) -> Moved:
        """It also turns the picture upright, as they are."""
        own, orientation = dict[str, Any](), image.getexif().get(ExifTags.Base.Orientation, 1)
        ImageOps.exif_transpose(image, in_place=True)
        if MASK in self._columns:
            values = mask_values(Path(self._columns[MASK][position]).read_bytes(), self._colours, self._max_pixels)
            own[MASK] = fitted(values, image.size, orientation).astype("u1" if values.itemsize == 1 else "i4", "C")
        if BOXES in self._columns:
            own[BOXES] = np.array(self._columns[BOXES][position], np.float32).reshape(-1, 4)
            own[BOX_LABELS] = np.array(self._columns[BOX_LABELS][position], np.int64)
        return {name: torch.from_numpy(values) for name, values in own.items()}

    def finish(self, positions: Sequence[int], images: Iterable[Image.Image]) -> tuple[list[Any], tuple[Moved, ...]]:
        """Each sample's views, and the batch's `moved`."""
        samples, views = [], [list[Moved]() for _ in self.pipelines]
        for position, image in zip(positions, images, strict=True):
            own = self.load(position, image)
            for view in views:
                view.append(dict(own))
            samples.append([call(chain, image, view[-1]) for chain, view in zip(self.pipelines, views, strict=True)])
        moved = ({name: _collated(name, [each[name] for each in view]) for name in self._columns} for view in views)
        return samples, tuple(moved)
