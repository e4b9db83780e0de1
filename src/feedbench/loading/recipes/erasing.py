"""Random erasing, as in torchvision and timm."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from feedbench.loading.pixels.operations import Op, block
from feedbench.loading.recipes.draws import Among, Draws
from feedbench.loading.recipes.steps import Range, Step

_TRIES = 10


@dataclass(frozen=True)
class Erase(Step):
    """Each rectangle is the first of ten tries that fits, if one does."""

    chance: float
    scale: Range = (0.02, 0.33)
    """The share of the area, for all the rectangles together."""
    ratio: Range = (0.3, 3.3)
    """Height over width."""
    value: tuple[float, ...] | Literal["noise", "any colour"] = (0, 0, 0)
    """Those two are drawn from N(0, 1), for each pixel or for each rectangle."""
    on_bytes: bool = False
    """It paints the canvas at this step. Otherwise it paints the delivered values, after every other step."""
    counts: tuple[int, ...] = (1,)
    """The number of rectangles is one of these."""

    def draw(self, draws: Draws, sides: np.ndarray) -> np.ndarray:
        (chosen,) = (draws.chance() < self.chance).nonzero()
        if not len(chosen):
            return np.empty((len(draws), 0))
        own = draws[chosen]
        counts = Among(self.counts).draw(own.of("count"))
        blocks = [
            self._rectangle(own.of("rectangle"), sides[chosen], counts, counts > number)
            for number in range(max(self.counts))
        ]
        columns = np.zeros((len(draws), sum(each.shape[1] for each in blocks)))
        columns[chosen] = np.concatenate(blocks, axis=1)
        return columns

    def _rectangle(self, draws: Draws, sides: np.ndarray, counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        (least, most), (flattest, tallest), chance = self.scale, self.ratio, draws.uniform(2 * _TRIES + 2)
        area = (sides.prod(axis=1) / np.maximum(counts, 1))[:, None] * (least + (most - least) * chance[:, :_TRIES])
        ratio = flattest * (tallest / flattest) ** chance[:, _TRIES:-2]
        tries = np.rint(np.sqrt([area / ratio, area * ratio]))
        fits = (tries < sides.T[..., None]).all(axis=0)
        own = tries[:, np.arange(len(sides)), fits.argmax(axis=1)]
        rectangle = *np.floor(chance[:, -2:].T * (sides.T - own + 1)), *own
        where = wanted & fits.any(axis=1) & (own > 0).all(axis=0)
        if self.value == "noise":
            return block(Op.NOISE, *rectangle, draws.of("noise").bits(1)[:, 0] >> np.uint64(32), where=where)
        colour = draws.of("colour").normal(3).T if isinstance(self.value, str) else self.value
        return block(Op.FILL if self.on_bytes else Op.ERASE, *rectangle, *colour, where=where)
