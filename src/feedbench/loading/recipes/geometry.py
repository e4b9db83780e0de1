"""Resizing, padding, cropping and flipping, which the kernel does in one pass, decoding only what shows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from feedbench.loading.pixels.operations import ARGUMENTS, FLIP_FIRST, Filter, Op, Padding, block, place
from feedbench.loading.recipes.draws import CROP, CROP_CHANCES, FLIP, Among, Draws, Uniform
from feedbench.loading.recipes.steps import Range, Size, Step

_TRIES = (CROP_CHANCES - 2) // 2
*_PAIRS, _FLIPS = (
    1 + ARGUMENTS[Op.PLACE].index(name) for name in ("left", "width", "to_left", "to_width", "canvas_width", "flip_x")
)


class TooSmallError(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Fill:
    """What a picture and its mask get where they have no pixel."""

    colour: tuple[int, ...] = (0, 0, 0)
    mask: int = 0


BLACK = Fill()


@dataclass(frozen=True)
class Resampling:
    filters: tuple[Filter, ...] = (Filter.BILINEAR,)
    """Each sample gets one of them."""
    exact: bool | None = None
    """As for `operations.place`."""


class Placing:
    """The arguments of a PLACE so far. Each array has a row for each sample, with across before down."""

    def __init__(self, sides: np.ndarray) -> None:
        self.box_corner, self.box_sides = np.zeros_like(sides), sides
        self.corner, self.sides = np.zeros_like(sides), sides
        """Of the resized box, on the canvas."""
        self.canvas = sides
        self.flipped = np.zeros(sides.shape, np.int64)
        self.options: dict[str, Any] = {}

    def resize(self, sides: np.ndarray, resampling: Resampling, draws: Draws) -> None:
        self.sides = self.canvas = np.broadcast_to(np.maximum(sides, 1), self.sides.shape).astype(np.int64)
        self.flipped *= FLIP_FIRST
        self.options |= {"filter": Among(resampling.filters).draw(draws.of("filter")), "exact": resampling.exact}

    def pad(self, before: np.ndarray, total: np.ndarray, fill: Fill, padding: Padding = Padding.CONSTANT) -> None:
        self.corner, self.canvas = self.corner + before, self.canvas + total
        self.options |= {"fill": fill.colour, "mask_fill": fill.mask, "padding": padding}


class Move(ABC):
    """A part of a `Place`."""

    rank: ClassVar[int | None]
    """One Place resizes (0), then pads (1), then crops (2). It flips anywhere."""

    @property
    def label(self) -> str:
        return type(self).__name__

    @abstractmethod
    def apply(self, placing: Placing, draws: Draws) -> None: ...

    def size_after(self, size: Size | None) -> Size | None:
        return None

    def scaled(self, factors: Range) -> "Move":
        """For a view whose height and width are so many times as large."""
        if (size := getattr(self, "size", None)) is None:
            return self
        scaled = tuple(max(1, round(side * factor)) for side, factor in zip(size, factors, strict=True))
        return replace(self, size=scaled)  # type: ignore[type-var]


@dataclass(frozen=True)
class Resizing(Move):
    rank = 0
    resampling: Resampling = field(default=Resampling(), kw_only=True)

    @abstractmethod
    def resized(self, sides: np.ndarray, draws: Draws) -> np.ndarray: ...

    def apply(self, placing: Placing, draws: Draws) -> None:
        placing.resize(self.resized(placing.sides, draws), self.resampling, draws)


@dataclass(frozen=True)
class Resize(Resizing):
    size: Size

    def resized(self, sides: np.ndarray, draws: Draws) -> np.ndarray:
        return np.array(self.size[::-1])

    def size_after(self, size: Size | None) -> Size:
        return self.size


@dataclass(frozen=True)
class RandomResizedCrop(Resize):
    """With torchvision's distribution: the first of ten tries that fits, else the centre."""

    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)

    @property
    def label(self) -> str:
        return CROP

    def apply(self, placing: Placing, draws: Draws) -> None:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        (widths, heights), chance = placing.sides.T, draws.uniform(CROP_CHANCES)
        area = (widths * heights)[:, None] * (least + (most - least) * chance[:, :_TRIES])
        ratio = narrowest * (widest / narrowest) ** chance[:, _TRIES : 2 * _TRIES]
        wide, high = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
        fits = (wide >= 1) & (wide <= widths[:, None]) & (high >= 1) & (high <= heights[:, None])
        first, found = (np.arange(len(widths)), fits.argmax(axis=1)), fits.any(axis=1)[:, None]
        central = np.rint(placing.sides[:, ::-1] * (widest, 1) / (1, narrowest))
        central = np.minimum(np.maximum(central, 1), placing.sides)
        placing.box_sides = np.where(found, np.array([wide[first], high[first]]).T, central)
        room = placing.sides - placing.box_sides
        placing.box_corner = np.floor(np.where(found, chance[:, -2:] * (room + 1), room // 2))
        super().apply(placing, draws)


@dataclass(frozen=True)
class Cover(Resizing):
    """To the least size of the picture's own ratio that covers this one, rounded down as by torchvision's Resize."""

    size: Size

    def resized(self, sides: np.ndarray, draws: Draws) -> np.ndarray:
        return np.asarray(np.maximum(self.size[::-1], self.size * sides // sides[:, ::-1]))


@dataclass(frozen=True)
class ShortSide(Resizing):
    """To one of these lengths, or less if the long side would exceed `longest`."""

    lengths: tuple[int, ...]
    longest: int | None = None

    def resized(self, sides: np.ndarray, draws: Draws) -> np.ndarray:
        resized = Among(self.lengths).draw(draws)[:, None] * sides // sides.min(axis=1, keepdims=True)
        long = resized.max(axis=1, keepdims=True)
        return np.asarray(resized if self.longest is None else np.minimum(long, self.longest) * resized // long)

    def scaled(self, factors: Range) -> Move:
        lengths = tuple(max(1, round(length * max(factors))) for length in self.lengths)
        return replace(self, lengths=lengths, longest=self.longest and round(self.longest * max(factors)))


@dataclass(frozen=True)
class ScaleJitter(Resizing):
    """To a random multiple of the size at which the picture just fits into this one."""

    size: Size
    scale: Range

    def resized(self, sides: np.ndarray, draws: Draws) -> np.ndarray:
        factors = (self.size[::-1] / sides).min(axis=1) * Uniform(*self.scale).draw(draws)
        return np.asarray(np.floor(sides * factors[:, None]))


@dataclass(frozen=True)
class KeepRatio(Resizing):
    """timm's: to fit into this size if `longest` is 1, and to cover it if that is 0."""

    size: Size
    longest: float = 1
    area: tuple[float, Range] = (0, (1, 1))
    aspect: tuple[float, Range] = (0, (1, 1))
    """The chance that the area is divided by a factor from this range, and that the ratio is multiplied by one."""

    def resized(self, sides: np.ndarray, draws: Draws) -> np.ndarray:
        excess, chance = sides / self.size[::-1], draws.uniform(4).T
        shrink = excess.max(axis=1) * self.longest + excess.min(axis=1) * (1 - self.longest)
        (least, most), (narrowest, widest) = self.area[1], self.aspect[1]
        area = np.where(chance[0] < self.area[0], least + (most - least) * chance[1], 1)
        aspect = np.where(chance[2] < self.aspect[0], narrowest * (widest / narrowest) ** chance[3], 1)
        return np.asarray(np.rint(sides * np.sqrt([aspect / area, 1 / aspect / area]).T / shrink[:, None]))


@dataclass(frozen=True)
class Pad(Move):
    rank = 1
    margins: tuple[int, ...] = (0, 0, 0, 0)
    """Left, top, right and bottom. Negative ones cut."""
    size: Size | None = None
    """What the canvas then lacks of this is added too: on both sides, around it, or to the right and below."""
    where: Literal["both", "around", "after"] = "around"
    fill: Fill = BLACK
    padding: Padding = Padding.CONSTANT

    def _widths(self, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is added before the picture, and in all."""
        before, total = np.array(self.margins[:2]), np.add(self.margins[:2], self.margins[2:])
        if self.size is None:
            return before, total
        lacking = np.maximum(self.size[::-1] - (sides + total), 0) * (2 if self.where == "both" else 1)
        return before + (0 if self.where == "after" else lacking // 2), total + lacking

    def apply(self, placing: Placing, draws: Draws) -> None:
        placing.pad(*self._widths(placing.canvas), self.fill, self.padding)

    def size_after(self, size: Size | None) -> Size | None:
        if size is None:
            return None
        wider, higher = self._widths(np.array(size[::-1]))[1].tolist()
        return size[0] + higher, size[1] + wider


@dataclass(frozen=True)
class ZoomOut(Move):
    """Sets the picture somewhere on a canvas whose sides are a multiple of its own."""

    rank = 1
    chance: float
    factors: Range
    fill: Fill = BLACK

    def apply(self, placing: Placing, draws: Draws) -> None:
        chance, (least, most) = draws.uniform(4), self.factors
        factors = np.where(chance[:, :1] < self.chance, least + (most - least) * chance[:, 1:2], 1)
        total = (placing.canvas * factors).astype(np.int64) - placing.canvas
        placing.pad((total * chance[:, 2:]).astype(np.int64), total, self.fill)


@dataclass(frozen=True)
class Crop(Move):
    rank = 2
    size: Size
    where: Literal["centre", "anywhere", "diagonal"] = "centre"

    def apply(self, placing: Placing, draws: Draws) -> None:
        room = placing.canvas - self.size[::-1]
        if room.size and room.min() < 0:
            row = int(room.min(axis=1).argmin())
            (width, height), (high, wide) = placing.canvas[row], self.size
            raise TooSmallError(row, f"the recipe crops {high} x {wide} from a picture of {height} x {width}")
        if self.where == "centre":
            offsets = np.rint(room / 2)
        else:
            offsets = draws.uniform(2) * (room + 1) if self.where == "anywhere" else draws.uniform(1) * room
        placing.corner = placing.corner - offsets.astype(np.int64)
        placing.canvas = placing.canvas - room

    def size_after(self, size: Size | None) -> Size:
        return self.size


@dataclass(frozen=True)
class Flip(Step, Move):
    """Costs nothing as a part of a Place, and can also stand alone."""

    rank, moves_pixels = None, True
    chance: float = 0.5
    axis: int = 0
    """0 swaps left and right, and 1 top and bottom."""

    @property
    def label(self) -> str:
        return "flip down" if self.axis else FLIP

    def _chosen(self, draws: Draws) -> np.ndarray:
        return np.asarray((draws.uniform(1) < self.chance) & (np.arange(2) == self.axis))

    def apply(self, placing: Placing, draws: Draws) -> None:
        chosen = self._chosen(draws)
        placing.corner = np.where(chosen, placing.canvas - placing.corner - placing.sides, placing.corner)
        placing.flipped = placing.flipped ^ chosen

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        chosen = self._chosen(draws)
        return block(Op.FLIP, *chosen.T, where=chosen[:, self.axis])


@dataclass(frozen=True)
class Place(Step):
    """Without moves, the whole picture at its own size."""

    moves: tuple[Move, ...] = ()
    moves_pixels = True

    def takes(self, move: Move) -> bool:
        return move.rank is None or all(each.rank is None or each.rank < move.rank for each in self.moves)

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        placing = Placing(sides.copy())
        for move in self.moves:
            move.apply(placing, draws.of(move.label))
        sides[:] = placing.canvas
        box = np.concatenate([placing.box_corner, placing.box_sides], axis=1)
        to, (flip_x, flip_y) = np.concatenate([placing.corner, placing.sides], axis=1), placing.flipped.T
        return place(box, sides[:, ::-1], to=to, flip_x=flip_x, flip_y=flip_y, **placing.options)

    def size_after(self, size: Size | None) -> Size | None:
        for move in self.moves:
            size = move.size_after(size)
        return size

    def scaled(self, factors: Range) -> "Place":
        return Place(tuple(move.scaled(factors) for move in self.moves))


def in_places(parts: Sequence[Move | Step]) -> tuple[Place, tuple[Step, ...]]:
    """Joins neighbouring moves into as few Places as can be. Gives the first, which cuts the picture, and the rest."""
    steps: list[Step] = [Place()]
    for part in parts:
        if isinstance(part, Move) and isinstance(last := steps[-1], Place) and last.takes(part):
            steps[-1] = Place((*last.moves, part))
        else:
            steps.append(part if isinstance(part, Step) else Place((part,)))
    assert isinstance(steps[0], Place)
    return steps[0], tuple(steps[1:])


def crop_boxes(views: Sequence[np.ndarray]) -> np.ndarray:
    """From each view's rows: for each sample and view, the left, top, width, height and flip of its first cut.

    They are in the stored picture's pixels, and reach beyond it where it is padded.
    """
    rows = np.stack([each[:, : 1 + len(ARGUMENTS[Op.PLACE])] for each in views], axis=1)
    corner, sides, to_corner, to_sides, canvas = (rows[..., column : column + 2] for column in _PAIRS)
    flipped = rows[..., _FLIPS : _FLIPS + 2] % (FLIP_FIRST + 1) > 0
    start = np.where(flipped, to_sides + to_corner - canvas, -to_corner)
    return np.dstack([corner + start * sides / to_sides, canvas * sides / to_sides, flipped[..., :1]])
