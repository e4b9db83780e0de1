"""Which part of each picture a pipeline delivers. The random choices are a hash, so no thread shares a generator."""

import numpy as np

from feedbench.loading.pixels.operations import Filter, place
from feedbench.loading.pixels.views import View

_TRIES = 10
_CHANCES = 2 * _TRIES + 3


def _mix(values: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def uniform(seed: int, epoch: int, names: np.ndarray, count: int, first: int = 0) -> np.ndarray:
    """`count` numbers in [0, 1) for each name, which depend on nothing else."""
    start = _mix(_mix(np.array([seed], np.uint64)) + np.uint64(epoch))
    bits = _mix(_mix(start + names.astype(np.uint64))[:, None] + np.arange(first, first + count, dtype=np.uint64))
    return (bits >> np.uint64(11)) / 2.0**53


def crop_boxes(
    view: View, widths: np.ndarray, heights: np.ndarray, names: np.ndarray, seed: int, epoch: int, number: int = 0
) -> np.ndarray:
    """A row of left, top, width, height and flip for each picture. Each `number` of a view draws its own crops."""
    if view.pipeline == "train":
        return _random_boxes(view, widths, heights, uniform(seed, epoch, names, _CHANCES, number * _CHANCES))
    sides, boxes = np.stack([widths, heights], axis=1), np.zeros((len(widths), 5))
    if view.pipeline == "resize":
        boxes[:, 2:4] = sides
    else:
        boxes[:, :4] = _centre_boxes(sides, np.array(view.size[::-1]), view.crop_pct if view.pipeline == "eval" else 1)
    return boxes


def placements(view: View, boxes: np.ndarray) -> np.ndarray:
    """The kernel's rows for these rows of `crop_boxes`."""
    kind, exact = Filter[view.interpolation.replace("auto", "bilinear").upper()], view.interpolation != "auto"
    return place(boxes[:, :4], view.size, flip_x=boxes[:, 4], filter=kind, crops_first=view.crops_first, exact=exact)


def _centre_boxes(sides: np.ndarray, size: np.ndarray, share: float) -> np.ndarray:
    """Where torchvision's Resize and CenterCrop land, with their rounding. That is seldom on whole source pixels."""
    least = np.rint(size / share).astype(np.int64)
    resized = np.maximum(least, least[::-1] * sides // sides[:, ::-1])
    return np.hstack([np.rint((resized - size) / 2) * sides / resized, size * sides / resized])


def _random_boxes(view: View, widths: np.ndarray, heights: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The distribution of torchvision's RandomResizedCrop: the first of ten tries that fits, else the centre."""
    (least, most), (narrowest, widest) = view.scale, view.ratio
    area = (widths * heights)[:, None] * (least + (most - least) * chance[:, :_TRIES])
    ratio = narrowest * (widest / narrowest) ** chance[:, _TRIES : 2 * _TRIES]
    wide, high = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (wide >= 1) & (wide <= widths[:, None]) & (high >= 1) & (high <= heights[:, None])
    first, found = (np.arange(len(widths)), fits.argmax(axis=1)), fits.any(axis=1)
    width = np.where(found, wide[first], np.clip(np.rint(heights * widest), 1, widths))
    height = np.where(found, high[first], np.clip(np.rint(widths / narrowest), 1, heights))
    left = np.where(found, chance[:, -3] * (widths - width + 1), (widths - width) // 2)
    top = np.where(found, chance[:, -2] * (heights - height + 1), (heights - height) // 2)
    return np.floor(np.stack([left, top, width, height, chance[:, -1] < view.flip], axis=1))
