"""Thumbnails of what each pipeline must deliver, against which every engine is verified.

They are cut by OpenCV from pictures that Pillow decoded, so they share no decoder with the engines. The random crops
are those of seed 0 and epoch 0, whatever the configuration, so that no other setting makes them out of date.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from feedbench.loading.recipes.draws import Draws, sample_keys
from feedbench.loading.recipes.geometry import crop_boxes
from feedbench.loading.recipes.views import View

SIDE = 16
PIPELINES = ("train", "eval", "resize", "square")
_RECIPES = [View(pipeline=pipeline).recipe() for pipeline in PIPELINES]
FILE = "references.npz"
Reference = tuple[np.ndarray, np.ndarray]
"""For each pipeline, the thumbnail and the short side of its crop."""


def thumbnail(pixels: np.ndarray, side: int = SIDE) -> np.ndarray:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def reference_of(pixels: np.ndarray, index: int) -> Reference:
    thumbnails, sides = [], []
    keys, whole = sample_keys(0, 0, np.array([index])), np.array([pixels.shape[1::-1]])
    for box in crop_boxes([recipe.rows(Draws.for_view(keys, 0), whole)[0] for recipe in _RECIPES])[0]:
        left, top, width, height, flip = np.rint(box).astype(int).tolist()
        thumbnails.append(thumbnail(pixels[top : top + height, left : left + width])[:, :: -1 if flip else 1])
        sides.append(min(width, height))
    return np.stack(thumbnails), np.array(sides)


def write_references(folder: Path, rows: Any, references: Sequence[Reference]) -> None:
    indices, labels = (np.asarray(rows[name], np.int64) for name in ("index", "class_id"))
    thumbnails, sides = (np.stack(column) for column in zip(*references, strict=True))
    np.savez(folder / FILE, index=indices, class_id=labels, thumbnails=thumbnails, sides=sides)
