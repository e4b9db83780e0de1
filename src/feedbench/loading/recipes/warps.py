"""Rotating, shearing and shifting within the canvas."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedbench.loading.pixels.operations import Filter, Op, block
from feedbench.loading.recipes.draws import Among, Amount, Draws, Uniform
from feedbench.loading.recipes.geometry import BLACK, Fill
from feedbench.loading.recipes.steps import Range, Step

Matrix = tuple[Any, ...]
"""Pillow's six numbers, each one value or one for each sample."""


@dataclass(frozen=True)
class Warping:
    filters: tuple[Filter, ...] = (Filter.NEAREST,)
    """Each sample gets one of them."""
    fill: Fill = BLACK


@dataclass(frozen=True)
class Warp(Step):
    warping: Warping = field(default=Warping(), kw_only=True)
    moves_pixels = True

    @abstractmethod
    def matrix(self, draws: Draws, sides: np.ndarray) -> Matrix: ...

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        filters, fill = Among(self.warping.filters).draw(draws.of("filter")), self.warping.fill
        return block(Op.AFFINE, *self.matrix(draws, sides), *sides.T, filters, *fill.colour, fill.mask)


@dataclass(frozen=True)
class Shear(Warp):
    """About the top left corner."""

    axis: int
    slope: Amount

    def matrix(self, draws: Draws, sides: np.ndarray) -> Matrix:
        slope = self.slope.draw(draws)
        return (1, 0, 0, slope, 1, 0) if self.axis else (1, slope, 0, 0, 1, 0)


@dataclass(frozen=True)
class Shift(Warp):
    axis: int
    distance: Amount
    relative: bool = False
    """The distance is a share of the side."""
    whole: bool = False
    """It is cut to whole pixels."""

    def matrix(self, draws: Draws, sides: np.ndarray) -> Matrix:
        pixels = self.distance.draw(draws) * (sides[:, self.axis] if self.relative else 1)
        pixels = np.trunc(pixels) if self.whole else pixels
        return (1, 0, 0, 0, 1, pixels) if self.axis else (1, 0, pixels, 0, 1, 0)


def _about(centre: Any, moved_centre: Any, a: Any, b: Any, d: Any, e: Any) -> Matrix:
    """Completes the matrix that takes the moved centre back to the centre."""
    (x, y), (moved_x, moved_y) = centre, moved_centre
    return a, b, a * -moved_x + b * -moved_y + x, d, e, d * -moved_x + e * -moved_y + y


@dataclass(frozen=True)
class Rotate(Warp):
    degrees: Amount
    """Anticlockwise."""
    centre: Range | None = None

    def matrix(self, draws: Draws, sides: np.ndarray) -> Matrix:
        angle, centre = -np.radians(self.degrees.draw(draws) % 360), self.centre or sides.T / 2
        # Rounded as by Pillow, so that a quarter turn moves whole pixels.
        cosine, sine = np.cos(angle).round(15), np.sin(angle).round(15)
        return _about(centre, centre, cosine, sine, -sine, cosine)


@dataclass(frozen=True)
class Affine(Warp):
    """torchvision's RandomAffine."""

    degrees: Range
    """Clockwise."""
    translate: Range = (0, 0)
    """The greatest shift across and down, as a share of the side."""
    scale: Range = (1, 1)
    shear_x: Range = (0, 0)
    shear_y: Range = (0, 0)
    centre: Range | None = None

    def matrix(self, draws: Draws, sides: np.ndarray) -> Matrix:
        ranges = self.degrees, self.shear_x, self.shear_y
        angle, across, down = (np.radians(Uniform(*ends).draw(draws.of("angle"))) for ends in ranges)
        scale = Uniform(*self.scale).draw(draws.of("scale"))
        shift = np.rint((2 * draws.uniform(2) - 1) * self.translate * sides)
        centre = np.broadcast_to(self.centre or sides / 2, sides.shape)
        a, c = np.cos(angle - down) / np.cos(down), np.sin(angle - down) / np.cos(down)
        b, d = -a * np.tan(across) - np.sin(angle), -c * np.tan(across) + np.cos(angle)
        return _about(centre.T, (centre + shift).T, d / scale, -b / scale, -c / scale, a / scale)
