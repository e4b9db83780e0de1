"""The geometric operations without the kernel, on arrays of rows, columns and perhaps channels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps

from feedbench.loading.pixels.operations import FLIP_FIRST, Filter, Padding


def _fill(pixels: np.ndarray, canvas: Sequence[float]) -> np.ndarray:
    """Only a mask has no axis for channels."""
    if pixels.ndim == 2 and not 0 <= canvas[6] <= np.iinfo(pixels.dtype).max:
        raise ValueError("the fill does not fit in the mask's type")
    return np.array(canvas[6] if pixels.ndim == 2 else np.clip(canvas[3:6], 0, 255)).astype(pixels.dtype)


def _shown(start: float, size: float, side: float, padding: float) -> np.ndarray:
    """Which of the resized box's pixels shows at each of the canvas's, or -1 for the fill."""
    at, size = np.arange(int(side)) - int(start), int(size)
    if padding == Padding.CONSTANT:
        return np.where((at >= 0) & (at < size), at, -1)
    if padding == Padding.EDGE or size == 1:
        return np.clip(at, 0, size - 1)
    period = 2 * size - 2 * (padding == Padding.REFLECT)
    at %= period
    return np.where(at < size, at, period - at - (padding == Padding.SYMMETRIC))


def _nearest(wanted: np.ndarray, start: float, length: float, size: float, flips: float, kind: float) -> np.ndarray:
    """Pillow adds up its steps, and torch multiplies in single precision. That decides between two equally near."""
    low, step = int(start), length / size
    most = max(math.ceil(start + length - 1e-6) - 1 - low, 0)
    wanted = int(size) - 1 - wanted if flips % 2 else wanted
    if kind == Filter.NEAREST:
        at = np.cumsum(np.r_[start - low + step / 2, np.full(wanted.max(), step)])[wanted]
    else:
        at = (np.float32(length) / np.float32(size) * wanted.astype(np.float32)).astype(float) + (start - low)
    found = np.minimum(at.astype(int), most)
    return low + (most - found if flips >= FLIP_FIRST else found)


def placed(pixels: np.ndarray, arguments: Sequence[float], shrink: int = 1) -> np.ndarray:
    """`pixels` are the picture at one `shrink`th of its size."""
    starts, lengths = (np.divide(arguments[first : first + 2], shrink).tolist() for first in (0, 2))
    flips, (crops_first, _, padding), sizes, canvas = arguments[4:6], arguments[6:9], arguments[11:13], arguments[13:]
    kind, sides = Filter.TORCH_NEAREST if pixels.ndim == 2 else Filter(int(canvas[2])), pixels.shape[1::-1]
    if min(starts) < 0 or min(lengths) <= 0 or (np.add(starts, lengths) > np.add(sides, 1e-3)).any():
        raise ValueError("its crop lies outside it")
    shown = [_shown(arguments[9 + axis], sizes[axis], canvas[axis], padding) for axis in (0, 1)]
    maps = [np.maximum(each, 0) for each in shown]
    if kind in (Filter.NEAREST, Filter.TORCH_NEAREST):
        maps = [_nearest(*each, kind) for each in zip(maps, starts, lengths, sizes, flips, strict=True)]
    else:
        seen, edges = [], []
        for axis, (start, length, size) in enumerate(zip(starts, lengths, sizes, strict=True)):
            wanted = int(size) - 1 - maps[axis] if flips[axis] in (1, FLIP_FIRST) else maps[axis]
            first, stop = int(wanted.min()), int(wanted.max()) + 1
            low, high = (int(start), min(math.ceil(start + length), sides[axis])) if crops_first else (0, sides[axis])
            seen.append(slice(low, high))
            edges.append([min(start + end * length / size, high) - low for end in (first, stop)])
            maps[axis] = wanted - first
        (left, right), (top, bottom) = edges
        width, height = (int(each.max()) + 1 for each in maps)
        image = Image.fromarray(pixels[seen[1], seen[0]])
        image = image.resize((width, height), Image.Resampling[kind.name], (left, top, right, bottom))
        if maps[0][0] > maps[0][-1]:  # Pillow mirrors much quicker than NumPy picks columns.
            image, maps[0] = ImageOps.mirror(image), width - 1 - maps[0]
        pixels = np.asarray(image)
    for axis, wanted in enumerate(maps[::-1]):
        if not np.array_equal(wanted, np.arange(pixels.shape[axis])):
            pixels = pixels.take(wanted, axis)
    if min(each.min() for each in shown) < 0:
        pixels = pixels.copy()
        pixels[:, shown[0] < 0] = pixels[shown[1] < 0] = _fill(pixels, canvas)
    return pixels


def warped(pixels: np.ndarray, arguments: Sequence[float]) -> np.ndarray:
    matrix, canvas = arguments[:6], arguments[6:]
    size, fill = (int(canvas[0]), int(canvas[1])), _fill(pixels, canvas)
    kind = Filter.TORCH_NEAREST if pixels.ndim == 2 else Filter(int(canvas[2]))
    if kind < Filter.TORCH_NEAREST:
        image, colour = Image.fromarray(pixels), tuple(fill.tolist())
        return np.asarray(image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling[kind.name], 1, colour))
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5, sparse=True)
    points, sides = [a * x + b * y + c for a, b, c in (matrix[:3], matrix[3:])], pixels.shape[1::-1]
    if kind == Filter.TORCH_NEAREST:
        columns, rows = (np.rint(each - 0.5).astype(int) for each in points)
        made = pixels[np.clip(rows, 0, sides[1] - 1), np.clip(columns, 0, sides[0] - 1)]
        made[(columns < 0) | (columns >= sides[0]) | (rows < 0) | (rows >= sides[1])] = fill
        return made
    grid = torch.from_numpy(np.stack(points, axis=-1) * 2 / sides - 1).float()
    planes = torch.from_numpy(np.dstack([pixels, np.ones(pixels.shape[:2], np.float32)])).permute(2, 0, 1)
    sampled = torch.nn.functional.grid_sample(planes[None], grid[None], align_corners=False)[0].permute(1, 2, 0).numpy()
    values, inside = sampled[..., :3], sampled[..., 3:]
    return np.rint(values if canvas[3] < 0 else (values - fill) * inside + fill).clip(0, 255).astype(np.uint8)
