"""Masks and boxes, which torchvision calls a picture's targets, as samples hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedbench.loading.pictures.masks import Colours

MASK, BOXES, BOX_LABELS = MOVING = ("mask", "boxes", "box_labels")
"""The fields that move with their picture."""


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

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.asarray(self.counts.cumsum() - self.counts)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def __getitem__(self, samples: np.ndarray) -> "Boxes":
        counts = self.counts[samples]
        rows = np.repeat(self._starts[samples] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        return replace(self, corners=self.corners[rows], labels=self.labels[rows], counts=counts)

    def scaled(self, factors: np.ndarray) -> "Boxes":
        """By a factor across and one down for each sample, into pixels."""
        return replace(self, corners=self.corners * np.tile(factors, 2)[self.owners], relative=False)


def joined(parts: Sequence[Boxes], classes: Sequence[str] = ()) -> Boxes:
    corners, labels, counts = zip(*((each.corners, each.labels, each.counts) for each in parts), strict=True)
    return Boxes(np.concatenate(corners), np.concatenate(labels), np.concatenate(counts), classes)


@dataclass(frozen=True)
class MaskFiles:
    paths: Sequence[str] | np.ndarray
    """One for each sample."""
    colours: Colours | None = None
    """The value of each colour, for masks that are painted in RGB."""
