"""Moves boxes as their pictures' rows move the pixels. As in torchvision, they are clipped after every step."""

import numpy as np

from feedbench.loading.pixels.operations import FLIP_FIRST, GEOMETRIC, Op, batch_operations


def _mirrored(corners: np.ndarray, flips: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.where(flips, size - corners[:, ::-1], corners)


def _placed(corners: np.ndarray, arguments: np.ndarray) -> np.ndarray:
    start, length, flips, to_start, to_length = (arguments[:, None, first : first + 2] for first in (0, 2, 4, 9, 11))
    resized = np.clip(corners - start, 0, length) * to_length / length
    return _mirrored(resized, (flips == 1) | (flips == FLIP_FIRST), to_length) + to_start


def _warped(corners: np.ndarray, arguments: np.ndarray) -> np.ndarray:
    """The boxes round their warped corners."""
    matrices = arguments[:, :6].reshape(-1, 2, 3)
    points = np.stack([corners[:, [0, 1, 0, 1], 0], corners[:, [0, 0, 1, 1], 1]], axis=1)
    moved = np.linalg.solve(matrices[..., :2], points - matrices[..., 2:])
    return np.stack([moved.min(axis=2), moved.max(axis=2)], axis=1)


def move_boxes(rows: np.ndarray, boxes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each box is left, top, right and bottom in the upright picture of the row that `owners` numbers.

    Returns them in delivered pixels, and which are still a pixel wide and high, as SanitizeBoundingBoxes asks.
    """
    corners, sizes = np.array(boxes, float).reshape(-1, 2, 2), np.zeros((len(boxes), 1, 2))
    for op, samples, arguments in batch_operations(rows, GEOMETRIC):
        numbers = np.full(len(rows), -1)
        numbers[samples] = np.arange(len(samples))
        met = numbers[owners] >= 0
        old, own = corners[met], arguments[numbers[owners[met]]]
        if op == Op.FLIP:
            corners[met] = _mirrored(old, own[:, None] != 0, sizes[met])
            continue
        sizes[met] = own[:, None, -7:-5]
        # A box that has been clipped to a line must not grow back when it is turned.
        alive = (old[:, 1] > old[:, 0]).all(axis=1)[:, None, None]
        corners[met] = alive * np.clip((_placed if op == Op.PLACE else _warped)(old, own), 0, sizes[met])
    return corners.reshape(-1, 4), (corners[:, 1] - corners[:, 0] >= 1 - 1e-9).all(axis=1)
