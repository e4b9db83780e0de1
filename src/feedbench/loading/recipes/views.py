"""The options that describe a crop, as `open_loader`, the config and loader.json have them, and their Recipe.

A new option is a field of `View`, an argument of `open_loader` and a key of the config.
"""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from feedbench.errors import nearest
from feedbench.loading.pixels.operations import Filter
from feedbench.loading.recipes.functions import as_function
from feedbench.loading.recipes.geometry import (
    Cover,
    Crop,
    Fill,
    Flip,
    KeepRatio,
    Move,
    Pad,
    RandomResizedCrop,
    Resampling,
    Resize,
)
from feedbench.loading.recipes.recipe import BYTES, Python, Recipe, Transform, Values
from feedbench.loading.recipes.steps import Range, Size
from feedbench.loading.recipes.translation import translate
from feedbench.plugins import load_function

PIPELINES = {"train": ("scale", "ratio", "flip"), "eval": ("crop_pct",), "resize": ("flip",), "letterbox": ("flip",)}
"""Each with the options that it takes beside those of all."""
PIPELINE_KEYS = {key for keys in PIPELINES.values() for key in keys}
INTERPOLATIONS = ("auto", "bilinear", "bicubic", "lanczos")
MAX_SIZE = 16384
LETTERBOX_GREY = Fill((114, 114, 114), mask=255)


def _pair(value: Any, kind: type) -> bool:
    sequence = isinstance(value, tuple | list) and len(value) == 2
    return sequence and all(isinstance(each, kind) and not isinstance(each, bool) for each in value)


def _range(value: Any) -> bool:
    return _pair(value, Real) and 0 < value[0] <= value[1] < math.inf


def checked_size(size: Any) -> Size:
    """A height and a width. One number stands for both."""
    sides: Any = (size, size) if isinstance(size, Integral) else size
    if not (_pair(sides, Integral) and all(1 <= side <= MAX_SIZE for side in sides)):
        raise ValueError(f"size must be a whole number from 1 to {MAX_SIZE}, or a height and a width, not {size!r}")
    return int(sides[0]), int(sides[1])


@dataclass(frozen=True)
class View:
    size: int | Size = 224
    pipeline: str = "train"
    """One of PIPELINES; or square, the largest centred one, by which verification knows a random crop's source."""
    scale: Range = RandomResizedCrop.scale
    """The range of a random crop's share of the area."""
    ratio: Range = RandomResizedCrop.ratio
    """The range of a random crop's width over its height."""
    flip: float | None = None
    """The chance of being mirrored. By default it is a half for `train`, and else none."""
    crop_pct: float = 224 / 256
    """The share of the short side that `eval` keeps."""
    interpolation: str = "auto"
    transform: str | Transform | None = None
    """Takes and returns a uint8 tensor of the view's shape."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checked_size(self.size))
        for name, valid, expected in (
            ("scale", _range(self.scale) and self.scale[0] <= 1, "a range of shares above 0, such as (0.08, 1)"),
            ("ratio", _range(self.ratio), "a range above 0, such as (0.75, 1.33)"),
            ("flip", isinstance(self.flip or 0, Real) and 0 <= (self.flip or 0) <= 1, "a chance from 0 to 1"),
            ("crop_pct", isinstance(self.crop_pct, Real) and 0 < self.crop_pct <= 1, "a share above 0, up to 1"),
            ("transform", callable(self.transform) or isinstance(self.transform, str | None), "a function"),
        ):
            if not valid:
                raise ValueError(f"{name} is {getattr(self, name)!r}; expected {expected}.")
        if self.pipeline not in (*PIPELINES, "square"):
            raise ValueError(f'unknown pipeline "{self.pipeline}"; {nearest(str(self.pipeline), PIPELINES)}')
        if self.interpolation not in INTERPOLATIONS:
            hint = nearest(str(self.interpolation), INTERPOLATIONS)
            raise ValueError(f'unknown interpolation "{self.interpolation}"; {hint}')

    @property
    def filter_name(self) -> str:
        return self.interpolation.replace("auto", "bilinear")

    def moves(self) -> dict[str, Move]:
        """By the names that torchvision has for them."""
        size = checked_size(self.size)
        resampling = Resampling((Filter[self.filter_name.upper()],), exact=self.interpolation != "auto")
        moves: dict[str, Move]
        if self.pipeline == "train":
            scale, ratio = ((float(ends[0]), float(ends[1])) for ends in (self.scale, self.ratio))
            moves = {"RandomResizedCrop": RandomResizedCrop(size, scale, ratio, resampling=resampling)}
        elif self.pipeline == "resize":
            moves = {"Resize": Resize(size, resampling=resampling)}
        elif self.pipeline == "letterbox":
            moves = {"Resize": KeepRatio(size, resampling=resampling), "Pad": Pad(size=size, fill=LETTERBOX_GREY)}
            moves["CenterCrop"] = Crop(size)
        else:
            share = self.crop_pct if self.pipeline == "eval" else 1
            least = round(size[0] / share), round(size[1] / share)
            moves = {"Resize": Cover(least, resampling=resampling), "CenterCrop": Crop(size)}
        flip = (0.5 if self.pipeline == "train" else 0) if self.flip is None else self.flip
        return moves | ({"RandomHorizontalFlip": Flip(float(flip))} if flip else {})

    def own_transform(self) -> Transform | None:
        return load_function(self.transform) if isinstance(self.transform, str) else self.transform

    def recipe(self, values: Values = BYTES) -> Recipe:
        moves, transform = self.moves(), self.own_transform()
        recipe = Recipe.of([*moves.values()], values, names=(*moves,), stock=self._stock)
        if transform is None:
            return recipe
        known = translate(transform, BYTES, recipe.geometry.moves)
        gives_bytes = known.values in (None, BYTES, Values(form="image"))
        if known.size == recipe.size and gives_bytes:
            return replace(known, values=values, names=recipe.names + known.names, stock=self._stock)
        reason = "it changes the size or the type on the way"
        return replace(recipe, python=Python(BYTES, (as_function(transform),), reason=reason))

    def _stock(self) -> Transform:
        from feedbench.loading.recipes.stock import stock_view

        return stock_view([*self.moves().values()], self.filter_name, self.own_transform())


VIEW_KEYS = tuple(field.name for field in fields(View))
RECIPE_KEYS = (*VIEW_KEYS, "views", "recipe")
"""All that the config and loader.json say about the pictures to deliver."""
