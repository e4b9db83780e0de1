"""One frozen value that says how a view is made from a picture."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from feedbench.loading.pixels.operations import Filter
from feedbench.loading.recipes.draws import Draws
from feedbench.loading.recipes.erasing import Erase
from feedbench.loading.recipes.geometry import Cover, Crop, Flip, Move, Place, RandomResizedCrop, Resize, in_places
from feedbench.loading.recipes.steps import Size, Step, Steps

Transform = Callable[[Any], Any]


@dataclass(frozen=True)
class Values:
    """What the canvas's bytes become."""

    dtype: str = "uint8"
    """The name of torch's. Floats go from 0 to 1 before they are normalised."""
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    channels: int = 3
    form: Literal["tensor", "image", "pil"] = "tensor"
    """Of a single sample: a plain tensor, torchvision's tv_tensors.Image, or a PIL picture. A batch is a tensor."""

    @property
    def floats(self) -> bool:
        return self.dtype != "uint8"

    @property
    def normalised(self) -> bool:
        return (self.mean, self.std) != (Values.mean, Values.std)


BYTES, PIL_PICTURE = Values(), Values(form="pil")


@dataclass(frozen=True)
class Python:
    """Steps that run in Python, sample by sample."""

    takes: Values
    functions: tuple[Transform, ...]
    rest: "Recipe | None" = None
    """The steps after them. They return to the kernel where a result is of the type that the functions took."""
    reason: str = field(default="", compare=False)
    """Why the first of them is not translated."""


def _no_stock() -> Transform:
    raise TypeError("this recipe was not made from a transform, a preset or a view")


@dataclass(frozen=True)
class Recipe:
    geometry: Place
    """Cuts the canvas from the picture."""
    steps: Steps = ()
    values: Values | None = BYTES
    """None if Python has the last word. With both, Python must return bytes of the same shape, which become these."""
    python: Python | None = None
    names: tuple[str, ...] = field(default=(), compare=False)
    """Of the steps that run in the kernel, in the user's words."""
    stock: Callable[[], Transform] = field(default=_no_stock, compare=False, repr=False)
    """Makes the same recipe from its own library, as a transform of a PIL picture."""

    @classmethod
    def of(cls, parts: Sequence[Move | Step], values: Values | None = BYTES, **others: Any) -> "Recipe":
        return cls(*in_places(parts), values, **others)

    @cached_property
    def size(self) -> Size | None:
        """Of what the kernel makes. None if that depends on the picture."""
        size = None
        for step in (self.geometry, *self.steps):
            size = step.size_after(size)
        return size

    @property
    def kernel_values(self) -> Values:
        """What the kernel delivers, to Python or else to the caller."""
        values = self.python.takes if self.python else self.values
        assert values
        return values

    @property
    def fixed(self) -> bool:
        """The shape and the type of its result are known before it runs."""
        return self.size is not None and self.values is not None

    @property
    def erases(self) -> bool:
        """Its rows are needed wherever its bytes are normalised."""
        return self.python is None and any(isinstance(step, Erase) and not step.on_bytes for step in self.steps)

    @property
    def plain(self) -> bool:
        """It is only a bilinear crop and a flip, such as any loader can make."""
        match tuple(move for move in self.geometry.moves if not (isinstance(move, Flip) and move.axis == 0)):
            case (RandomResizedCrop() as resize,) | (Resize() as resize,) | (Cover() as resize, Crop(where="centre")):
                usual = resize.resampling.filters == (Filter.BILINEAR,) and not resize.resampling.exact
                flips = sum(isinstance(move, Flip) for move in self.geometry.moves)
                return usual and flips <= 1 and not (self.steps or self.python) and self.kernel_values.channels == 3
        return False

    @property
    def only_crops(self) -> bool:
        """Its first cut and a horizontal flip within that are all that is known to move a pixel."""
        upside_down = any(isinstance(move, Flip) and move.axis for move in self.geometry.moves)
        return not (upside_down or self.python or any(step.moves_pixels for step in self.steps))

    def stages(self) -> Iterator["Recipe"]:
        """Itself, and each run of known steps that follows Python."""
        yield self
        if self.python and self.python.rest:
            yield from self.python.rest.stages()

    def rows(self, draws: Draws, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's row for each picture of these widths and heights, and the width and height that it makes."""
        sides = sides.astype(np.int64)
        blocks = [
            step.draw(draws if isinstance(step, Place) else draws.of(step.label), sides)
            for step in (self.geometry, *self.steps)
        ]
        return np.concatenate(blocks, axis=1), sides

    def as_bytes(self) -> "Recipe":
        """Without what `finishing.finisher` does on a device."""
        if self.values is None:
            return self
        return replace(self, values=Values(channels=self.values.channels))


def resized(recipes: Sequence[Recipe], size: Size) -> tuple[Recipe, ...]:
    """The first at this size, and the others in proportion."""
    first = recipes[0].size
    if first is None or not all(recipe.fixed for recipe in recipes):
        raise ValueError("the size cannot be set, since it depends on the pictures or on a step that runs in Python")
    factors = size[0] / first[0], size[1] / first[1]
    scaled = tuple(
        replace(
            recipe,
            geometry=recipe.geometry.scaled(factors),
            steps=tuple(step.scaled(factors) if isinstance(step, Place) else step for step in recipe.steps),
            stock=_no_stock,
        )
        for recipe in recipes
    )
    if scaled[0].size != size:
        raise ValueError("the size cannot be set, since the recipe pads its last crop")
    return scaled
