"""Thumbnails of what each pipeline must deliver, against which every engine is verified.

They are cut by OpenCV from pictures that Pillow decoded, so they share no decoder with the engines. The random crops
are those of seed 0 and epoch 0, whatever the configuration, so that no other setting makes them out of date.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.recipes.draws import Draws, sample_keys
from feedbench.loading.recipes.geometry import crop_boxes
from feedbench.loading.recipes.views import View

SIDE = 16
PIPELINES = ("train", "eval", "resize", "square")
_RECIPES = [View(pipeline=pipeline).recipe() for pipeline in PIPELINES]
FILE = "references.npz"
Reference = dict[str, np.ndarray]
"""A sample's rows of each array in FILE. The second axis of all but the boxes' labels and counts is the pipeline."""


def thumbnail(pixels: np.ndarray, side: int = SIDE) -> np.ndarray:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def as_bits(values: np.ndarray) -> np.ndarray:
    """One bit for each of a mask's values, so that a number holds a set of them. Few values share a bit."""
    return np.asarray(np.uint32(1) << (values % 31).astype(np.uint32))


def _mask_cells(bits: np.ndarray, crop: np.ndarray, margin: float) -> np.ndarray:
    """The values in each cell of a grid over the crop. With the margin, no way of rounding picks any other."""
    for axis in (1, 0):
        edges = np.linspace(crop[axis], crop[axis] + crop[axis + 2], SIDE + 1)
        starts, stops = (edges[:-1] - margin).clip(0).astype(int), np.ceil(edges[1:] + margin).astype(int)
        bits = np.stack([np.bitwise_or.reduce(bits[a:b]) for a, b in zip(starts, stops, strict=True)], axis=1)
    return bits[:, :: -1 if crop[4] else 1]


def _box_shares(corners: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """In shares of the crop's sides."""
    shares = np.clip((corners - np.tile(crop[:2], 2)) / np.tile(crop[2:4], 2), 0, 1)
    return np.asarray([1, 0, 1, 0] + shares[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] if crop[4] else shares, np.float32)


def _targets(source: Picture, crops: np.ndarray, whole: np.ndarray) -> Reference:
    """They come from the source, so a fault in storing them shows too."""
    scale, reference = source.pixels.shape[1::-1] / whole, {}
    crops = crops * [*scale, *scale, 1]
    if source.mask is not None:
        bits = as_bits(source.mask)
        reference["mask"] = np.array([[_mask_cells(bits, crop, scale.max() + 1) for crop in crops]])
    if boxes := getattr(source, "boxes", None):
        reference["boxes"] = np.stack([_box_shares(boxes.corners, crop) for crop in crops], axis=1)
        reference |= {"box_labels": boxes.labels, "box_counts": boxes.counts}
    return reference


def reference_of(pixels: np.ndarray, index: int, source: Picture | None = None) -> Reference:
    """Each crop's thumbnail and short side, and its part of the mask and the boxes of the picture's source."""
    thumbnails, sides = [], []
    keys, whole = sample_keys(0, 0, np.array([index])), np.array([pixels.shape[1::-1]])
    crops = crop_boxes([recipe.rows(Draws.for_view(keys, 0), whole)[0] for recipe in _RECIPES])[0]
    for box in crops:
        left, top, width, height, flip = np.rint(box).astype(int).tolist()
        thumbnails.append(thumbnail(pixels[top : top + height, left : left + width])[:, :: -1 if flip else 1])
        sides.append(min(width, height))
    targets = _targets(source, crops, whole[0]) if source else {}
    return {"thumbnails": np.array([thumbnails]), "sides": np.array([sides]), **targets}


def write_references(folder: Path, rows: Any, references: Sequence[Reference]) -> None:
    indices, labels = (np.asarray(rows[name], np.int64) for name in ("index", "class_id"))
    arrays: dict[str, Any] = {name: np.concatenate([each[name] for each in references]) for name in references[0]}
    np.savez(folder / FILE, index=indices, class_id=labels, **arrays)
