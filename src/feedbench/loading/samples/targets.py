"""Masks and boxes, which torchvision calls a picture's targets, as samples hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedbench.loading.pictures.masks import Colours

MASK, BOXES, BOX_LABELS = MOVING = ("mask", "boxes", "box_labels")
"""The fields that move with their picture."""


class MisfitError(ValueError):
    def __init__(self, sample: int, cause: str) -> None:
        super().__init__(cause)
        self.sample = sample


@dataclass(frozen=True)
class Boxes:
    """Those of several samples, end to end."""

    corners: np.ndarray
    """The left, top, right and bottom of each, in the upright picture."""
    labels: np.ndarray
    counts: np.ndarray
    """How many each sample has."""
    classes: Sequence[str] = ()
    """The name of each label, if they have names."""
    relative: bool = False
    """The corners are shares of the picture's width and height, not pixels."""
    sizes: np.ndarray | None = None
    """For boxes as a source's files give them: the width and height that those take each picture to have, or 0."""

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.asarray(self.counts.cumsum() - self.counts)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def __getitem__(self, samples: np.ndarray) -> "Boxes":
        counts = self.counts[samples]
        rows = np.repeat(self._starts[samples] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        sizes = None if self.sizes is None else self.sizes[samples]
        return replace(self, corners=self.corners[rows], labels=self.labels[rows], counts=counts, sizes=sizes)

    def scaled(self, factors: np.ndarray) -> "Boxes":
        """By a factor across and one down for each sample, into pixels."""
        return replace(self, corners=self.corners * np.tile(factors, 2)[self.owners], relative=False)

    def fitted(self, sizes: np.ndarray, orientations: np.ndarray) -> tuple["Boxes", dict[str, int]]:
        """Inside pictures of these upright sizes, and how much was mended of each kind. Raises MisfitError."""
        told, owners = np.zeros_like(sizes) if self.sizes is None else self.sizes, self.owners
        other = told.all(axis=1) & (told != sizes).any(axis=1)
        turned = other & (orientations >= 5) & (told == sizes[:, ::-1]).all(axis=1)
        for sample in np.flatnonzero(other & ~turned & (self.counts > 0))[:1].tolist():
            given, real = (" x ".join(map(str, each[sample])) for each in (told, sizes))
            raise MisfitError(sample, f"its boxes are for a picture of {given}, but it is {real}")
        limits = np.tile(sizes, 2)[owners]
        corners = self.corners * (limits if self.relative else 1.0)
        turns = np.where(turned, orientations, 1)[owners]
        corners[turns >= 5] = corners[turns >= 5][:, [1, 0, 3, 2]]
        for axis, mirrored in enumerate((np.isin(turns, (6, 7)), np.isin(turns, (7, 8)))):
            corners[mirrored, axis::2] = (limits - corners)[mirrored, axis::2][:, ::-1]
        inside = np.clip(corners, 0, limits)
        has_area, kept = ((each[:, 2:] > each[:, :2]).all(axis=1) for each in (corners, inside))
        mended = {
            "empty": ~has_area,
            "outside": has_area & ~kept,
            # Tools disagree by a pixel on where a picture starts.
            "clipped": kept & (np.abs(inside - corners) > 1).any(axis=1),
            "boxes turned": turned & (self.counts > 0),
        }
        boxes = Boxes(inside[kept], self.labels[kept], np.bincount(owners[kept], minlength=len(sizes)), self.classes)
        return boxes, {name: int(found.sum()) for name, found in mended.items()}


def joined(parts: Sequence[Boxes], classes: Sequence[str] = ()) -> Boxes:
    corners, labels, counts = zip(*((each.corners, each.labels, each.counts) for each in parts), strict=True)
    return Boxes(np.concatenate(corners), np.concatenate(labels), np.concatenate(counts), classes)


@dataclass(frozen=True)
class MaskFiles:
    paths: Sequence[str] | np.ndarray
    """One for each sample."""
    colours: Colours | None = None
    """The value of each colour, for masks that are painted in RGB."""
