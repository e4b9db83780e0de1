"""Which part of each picture a pipeline delivers. The random choices are a hash, so no thread shares a generator."""

import numpy as np

_TRIES = 10
_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
CENTRE_SHARES = {"eval": 224 / 256, "square": 1.0}


def _mix(values: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def uniform(seed: int, epoch: int, names: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers in [0, 1) for each name, which depend on nothing else."""
    start = _mix(_mix(np.array([seed], np.uint64)) + np.uint64(epoch))
    bits = _mix(_mix(start + names.astype(np.uint64))[:, None] + np.arange(count, dtype=np.uint64))
    return (bits >> np.uint64(11)) / 2.0**53


def crop_boxes(
    kind: str, widths: np.ndarray, heights: np.ndarray, names: np.ndarray, seed: int, epoch: int
) -> np.ndarray:
    """A row of left, top, width, height and flip for each picture."""
    if kind == "train":
        return _random_boxes(widths, heights, uniform(seed, epoch, names, 2 * _TRIES + 3))
    width, height = widths, heights
    if kind != "resize":
        width = height = np.maximum(np.rint(np.minimum(widths, heights) * CENTRE_SHARES[kind]), 1).astype(np.int64)
    return np.stack([(widths - width) // 2, (heights - height) // 2, width, height, np.zeros_like(widths)], axis=1)


def _random_boxes(widths: np.ndarray, heights: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The distribution of torchvision's RandomResizedCrop: the first of ten tries that fits, else the centre."""
    area = (widths * heights)[:, None] * (_SCALE[0] + (_SCALE[1] - _SCALE[0]) * chance[:, :_TRIES])
    ratio = _RATIO[0] * (_RATIO[1] / _RATIO[0]) ** chance[:, _TRIES : 2 * _TRIES]
    wide, high = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (wide >= 1) & (wide <= widths[:, None]) & (high >= 1) & (high <= heights[:, None])
    first, found = (np.arange(len(widths)), fits.argmax(axis=1)), fits.any(axis=1)
    width = np.where(found, wide[first], np.minimum(widths, np.rint(heights * _RATIO[1])))
    height = np.where(found, high[first], np.minimum(heights, np.rint(widths / _RATIO[0])))
    left = np.where(found, chance[:, -3] * (widths - width + 1), (widths - width) // 2)
    top = np.where(found, chance[:, -2] * (heights - height + 1), (heights - height) // 2)
    return np.stack([left, top, width, height, chance[:, -1] < 0.5], axis=1).astype(np.int64)
