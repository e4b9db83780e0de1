"""Checks that an epoch delivers each sample once, with its own label and picture."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.loading.engines.order import shuffle_quality
from feedbench.loading.engines.protocol import Batch
from feedbench.preparing.encoding import references

# As thumbnails, right pictures score about 40 dB whatever resized them, and other pictures about 12.
_LEAST_DB, _LEAST_MEDIAN_DB = 20.0, 26.0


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


def verify(batches: Iterable[Batch], folders: Sequence[str], pipeline: str, size: int) -> Generator[None, None, float]:
    """Yields after each batch, and returns the shuffle quality. `folders` hold the references, in stored order."""
    files = [dict(np.load(file)) for folder in folders if (file := Path(folder, references.FILE)).exists()]
    wanted = {name: np.concatenate([file[name] for file in files]) for name in files[0]}
    found, labels, indices = list[np.ndarray](), list[int](), list[int]()
    for batch in batches:
        if batch.images.dtype != torch.uint8 or batch.images.shape != (len(batch.labels), 3, size, size):
            raise VerificationError(f"a batch is {batch.images.dtype} of shape {tuple(batch.images.shape)}")
        pixels = np.ascontiguousarray(batch.images.permute(0, 2, 3, 1).cpu().numpy())
        found += [references.thumbnail(each, min(size, 2 * references.SIDE)) for each in pixels]
        labels += batch.labels.tolist()
        indices += batch.indices.tolist()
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
    return shuffle_quality(arrivals)
