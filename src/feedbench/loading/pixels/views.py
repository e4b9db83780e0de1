"""What is cut from each picture, and at what size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from feedbench.errors import UserError, nearest

PIPELINES = ("train", "eval", "resize")
INTERPOLATIONS = ("auto", "bilinear", "bicubic", "lanczos")
MAX_SIZE = 16384


def _pair(value: Any, kind: type) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(isinstance(each, kind) for each in value)


def _range(value: Any) -> bool:
    return _pair(value, Real) and 0 < value[0] <= value[1] < math.inf


@dataclass(frozen=True)
class View:
    size: tuple[int, int] = (224, 224)
    """Height and width. One number stands for both."""
    pipeline: str = "train"
    """One of PIPELINES; or square, the largest centred one, by which verification knows a random crop's source."""
    scale: tuple[float, float] = (0.08, 1.0)
    """The range of a random crop's share of the area."""
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    """The range of a random crop's width over its height."""
    flip: float = 0.5
    """The chance that a random crop is mirrored."""
    crop_pct: float = 224 / 256
    """The share of the short side that `eval` keeps."""
    interpolation: str = "auto"
    transform: str | Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.size, Integral):
            object.__setattr__(self, "size", (self.size, self.size))
        for name in ("size", "scale", "ratio"):
            if isinstance(getattr(self, name), list | tuple):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        sized = _pair(self.size, Integral) and all(1 <= side <= MAX_SIZE for side in self.size)
        for name, valid, expected in (
            ("size", sized, f"a whole number from 1 to {MAX_SIZE}, or a height and a width"),
            ("scale", _range(self.scale) and self.scale[0] <= 1, "a range of shares above 0, such as (0.08, 1)"),
            ("ratio", _range(self.ratio), "a range above 0, such as (0.75, 1.33)"),
            ("flip", isinstance(self.flip, Real) and 0 <= self.flip <= 1, "a chance from 0 to 1"),
            ("crop_pct", isinstance(self.crop_pct, Real) and 0 < self.crop_pct <= 1, "a share above 0, up to 1"),
        ):
            if not valid:
                raise UserError(f"{name} is {getattr(self, name)!r}; expected {expected}.")
        if self.pipeline not in (*PIPELINES, "square"):
            raise UserError(f'unknown pipeline "{self.pipeline}"; {nearest(str(self.pipeline), PIPELINES)}')
        if self.interpolation not in INTERPOLATIONS:
            hint = nearest(str(self.interpolation), INTERPOLATIONS)
            raise UserError(f'unknown interpolation "{self.interpolation}"; {hint}')

    @property
    def crops_first(self) -> bool:
        """The filter sees nothing outside the crop. The other pipelines resize the whole picture, and then crop."""
        return self.pipeline == "train"
