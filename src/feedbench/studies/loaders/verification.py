"""Checks that an epoch delivers each sample once, with its own label, picture, mask and boxes."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from feedbench.errors import UserError
from feedbench.loading.engines.order import shuffle_quality
from feedbench.loading.engines.protocol import Batch
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK
from feedbench.preparing.encoding import references

# As thumbnails, right pictures score about 40 dB whatever resized them, and other pictures about 12.
_LEAST_DB, _LEAST_MEDIAN_DB = 20.0, 26.0
# In delivered pixels: how far the rounding of a resize and a crop may shift a mask or a box.
_SHIFT = 3


class VerificationError(UserError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"verification failed: {problem}")


def _errors(found: Sequence[np.ndarray], wanted: np.ndarray, crop_sides: np.ndarray) -> np.ndarray:
    """Mean squared errors. Filters enlarge a crop of a few pixels very differently, so it is compared more coarsely."""
    errors = []
    for ours, theirs, crop in zip(found, wanted, crop_sides.tolist(), strict=True):
        side = int(np.clip(min(crop // 3, len(ours) // 2), 1, references.SIDE))
        first, second = (references.thumbnail(np.ascontiguousarray(each), side) for each in (ours, theirs))
        errors.append(np.mean((first.astype(np.float32) - second) ** 2))
    return np.array(errors)


def _targets_of(batch: Batch, name: str, size: int) -> list[np.ndarray]:
    """Of each sample. A mask is only looked at in the centres of the references' cells."""
    own: Any = batch.moved[0].get(name) if batch.moved else None
    if own is None:
        raise VerificationError(f'a batch lacks the field "{name}"')
    if name != MASK:
        return np.split(own.values, np.cumsum(own.counts)[:-1])
    if own.dtype != torch.int64 or own.shape != (len(batch.labels), size, size):
        raise VerificationError(f"a batch's masks are {own.dtype} of shape {tuple(own.shape)}")
    centres = (2 * np.arange(references.SIDE) + 1) * size // (2 * references.SIDE)
    return list(own.numpy()[:, centres[:, None], centres])


def _wrong_masks(found: list[np.ndarray], cells: np.ndarray, size: int) -> np.ndarray:
    """Each value must be one that its cell holds or, where cells are narrower than the shift, one nearby."""
    reach = int(np.ceil(_SHIFT * references.SIDE / size - 0.5))
    padded = np.pad(cells, [(0, 0), (reach, reach), (reach, reach)])
    near = np.bitwise_or.reduce(sliding_window_view(padded, cells.shape), axis=(0, 1, 2))
    return np.asarray(((references.as_bits(np.stack(found)) & near) == 0).any(axis=(1, 2)))


def _wrong_boxes(boxes: np.ndarray, labels: np.ndarray, shares: np.ndarray, wanted: np.ndarray, size: int) -> bool:
    """Only a box of which next to nothing is left in the crop may be missing."""
    corners, shift = shares * size, _SHIFT + size / 100
    alike = (np.abs(boxes[:, None] - corners).max(axis=2) <= shift) & (labels[:, None] == wanted)
    large = (corners[:, 2:] - corners[:, :2]).min(axis=1) > 1 + shift
    return not (len(boxes) <= len(corners) and alike.any(axis=1).all() and alike.any(axis=0)[large].all())


def _verify_targets(found: dict[str, list[np.ndarray]], wanted: dict[str, np.ndarray], column: int, size: int) -> None:
    wrong: dict[str, Any] = {}
    if MASK in found:
        wrong["another mask"] = _wrong_masks(found[MASK], wanted[MASK][:, column], size)
    if BOXES in found:
        ends = wanted["box_counts"].cumsum()[:-1]
        theirs = np.split(wanted[BOXES][:, column], ends), np.split(wanted[BOX_LABELS], ends)
        samples = zip(found[BOXES], found[BOX_LABELS], *theirs, strict=True)
        wrong["other boxes"] = [_wrong_boxes(a, b, shares, labels, size) for a, b, shares, labels in samples]
    for what, marked in wrong.items():
        if any(marked):
            raise VerificationError(f"index {wanted['index'][marked][0]} arrived with {what}")


def verify(
    batches: Iterable[Batch], folders: Sequence[str], pipeline: str, size: int, moved: Sequence[str] = ()
) -> Generator[None, None, float]:
    """Yields after each batch, and returns the shuffle quality. `folders` hold the references, in stored order."""
    files = [dict(np.load(file)) for folder in folders if (file := Path(folder, references.FILE)).exists()]
    wanted = {name: np.concatenate([file[name] for file in files]) for name in files[0]}
    found, labels, indices = list[np.ndarray](), list[int](), list[int]()
    targets: dict[str, list[np.ndarray]] = {name: [] for name in moved}
    for batch in batches:
        if batch.images.dtype != torch.uint8 or batch.images.shape != (len(batch.labels), 3, size, size):
            raise VerificationError(f"a batch is {batch.images.dtype} of shape {tuple(batch.images.shape)}")
        pixels = np.ascontiguousarray(batch.images.permute(0, 2, 3, 1).cpu().numpy())
        found += [references.thumbnail(each, min(size, 2 * references.SIDE)) for each in pixels]
        labels += batch.labels.tolist()
        indices += batch.indices.tolist()
        for name, own in targets.items():
            own.extend(_targets_of(batch, name, size))
        yield

    arrival = {index: place for place, index in enumerate(indices)}
    if missing := [index for index in wanted["index"].tolist() if index not in arrival]:
        raise VerificationError(f"{len(missing)} of the samples never arrived, such as index {missing[0]}")
    if len(indices) != len(wanted["index"]):
        raise VerificationError(f"{len(indices)} samples arrived in an epoch of {len(wanted['index'])}")
    arrivals = np.array([arrival[index] for index in wanted["index"].tolist()])
    if (wrong := np.array(labels)[arrivals] != wanted["class_id"]).any():
        raise VerificationError(f"{wrong.sum()} labels are wrong, such as that of index {wanted['index'][wrong][0]}")

    column = references.PIPELINES.index(pipeline)
    thumbnails, sides = wanted["thumbnails"][:, column], wanted["sides"][:, column]
    found = [found[place] for place in arrivals]
    errors = _errors(found, thumbnails, sides)
    # Grey pictures hide a swap, so it is judged over the whole sample.
    if _errors(found, thumbnails[..., ::-1], sides).sum() < 0.5 * errors.sum():
        raise VerificationError("red and blue are swapped")
    scores = 10 * np.log10(255**2 / np.maximum(errors, 1e-3))
    if scores.min() < _LEAST_DB or np.median(scores) < _LEAST_MEDIAN_DB:
        worst = wanted["index"][scores.argmin()]
        raise VerificationError(f"index {worst} arrived with another picture ({scores.min():.0f} dB against its own)")
    _verify_targets({name: [own[place] for place in arrivals] for name, own in targets.items()}, wanted, column, size)
    return shuffle_quality(arrivals)
