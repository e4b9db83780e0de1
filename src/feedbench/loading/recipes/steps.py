"""Steps that change a canvas's colours, and those that choose among other steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from feedbench.loading.pixels.operations import Op, block
from feedbench.loading.recipes.draws import Amount, Draws, Uniform

Size = tuple[int, int]
"""Height and width."""


class Step(ABC):
    @property
    def label(self) -> str:
        """Names its draws."""
        return type(self).__name__

    @property
    def moves_pixels(self) -> bool:
        return False

    @abstractmethod
    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        """Its columns of the kernel's rows. `sides` has each canvas's width and height, which only a Place changes."""

    def size_after(self, size: Size | None) -> Size | None:
        """None stands for a size that differs from picture to picture."""
        return size


Steps = tuple[Step, ...]


def draw_all(steps: Iterable[Step], draws: Draws, sides: np.ndarray) -> np.ndarray:
    blocks = [step.draw(draws.of(step.label), sides) for step in steps]
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.empty((len(draws), 0)), *blocks], axis=1)


def _scattered(count: int, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """One block from those of some of its samples."""
    columns = np.zeros((count, max((part.shape[1] for _, part in parts), default=0)))
    for chosen, part in parts:
        columns[chosen, : part.shape[1]] = part
    return columns


@dataclass(frozen=True)
class Adjust(Step):
    """One of the kernel's operations, whose first argument is drawn."""

    op: Op
    amount: Amount | None = None
    others: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.op.name

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        if self.amount is None:
            return np.full((len(draws), 1), float(self.op))
        return block(self.op, self.amount.draw(draws), *self.others)


@dataclass(frozen=True)
class GaussianBlur(Step):
    taps: tuple[int, int]
    """Across and down."""
    sigma: Amount

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        sigma = self.sigma.draw(draws)
        return block(Op.GAUSSIAN_BLUR, *self.taps, sigma, sigma)


@dataclass(frozen=True)
class ShuffleChannels(Step):
    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        return block(Op.CHANNELS, *draws.uniform(3).argsort(axis=1).T)


@dataclass(frozen=True)
class Maybe(Step):
    """All of the steps, or none."""

    chance: float
    steps: Steps

    @property
    def label(self) -> str:
        return " ".join(["maybe", *(step.label for step in self.steps)])

    @property
    def moves_pixels(self) -> bool:
        return any(step.moves_pixels for step in self.steps)

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        (chosen,) = (draws.chance() < self.chance).nonzero()
        parts = [(chosen, draw_all(self.steps, draws[chosen], sides[chosen]))] if len(chosen) else []
        return _scattered(len(draws), parts)


@dataclass(frozen=True)
class Choose(Step):
    """`count` of the options, one after another."""

    options: tuple[Steps, ...]
    count: int = 1
    weights: tuple[float, ...] | None = None
    repeats: bool = True
    """An option may be chosen more than once."""

    @property
    def label(self) -> str:
        return f"choose among {len(self.options)}"

    @property
    def moves_pixels(self) -> bool:
        return any(step.moves_pixels for option in self.options for step in option)

    def _choices(self, draws: Draws) -> np.ndarray:
        weights = np.ones(len(self.options)) if self.weights is None else np.array(self.weights)
        if self.repeats:
            ends = weights.cumsum()
            return ends.searchsorted(draws.uniform(self.count) * ends[-1], "right")
        # Exponential clocks ring in the order of drawing by weight without replacement.
        with np.errstate(divide="ignore"):
            return np.asarray((-np.log1p(-draws.uniform(len(weights))) / weights).argsort(axis=1)[:, : self.count])

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        blocks = [np.empty((len(draws), 0))]
        for turn, choices in enumerate(self._choices(draws).T):
            parts = []
            for option in set(choices.tolist()):
                (chosen,), own = (choices == option).nonzero(), draws.of(f"option {option} in turn {turn}")
                parts.append((chosen, draw_all(self.options[option], own[chosen], sides[chosen])))
            blocks.append(_scattered(len(draws), parts))
        return np.concatenate(blocks, axis=1)


@dataclass(frozen=True)
class Shuffled(Step):
    """All of the parts, in a random order."""

    parts: tuple[Steps, ...]

    @property
    def moves_pixels(self) -> bool:
        return any(step.moves_pixels for part in self.parts for step in part)

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        blocks = [draw_all(part, draws, sides) for part in self.parts]
        places = draws.uniform(len(blocks)).argsort(axis=1)
        columns = np.zeros((len(draws), len(blocks), max((each.shape[1] for each in blocks), default=0)))
        for own, each in zip(places.T, blocks, strict=True):
            columns[np.arange(len(draws)), own, : each.shape[1]] = each
        return columns.reshape(len(draws), columns.shape[1] * columns.shape[2])


Range = tuple[float, float]


def colour_jitter(
    brightness: Range | None, contrast: Range | None, saturation: Range | None, hue: Range | None, hue_op: Op = Op.HUE
) -> Shuffled:
    ranges = {Op.BRIGHTNESS: brightness, Op.CONTRAST: contrast, Op.SATURATION: saturation, hue_op: hue}
    return Shuffled(tuple((Adjust(op, Uniform(*ends)),) for op, ends in ranges.items() if ends is not None))
