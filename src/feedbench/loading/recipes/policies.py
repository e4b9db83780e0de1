"""The operations of RandAugment and its kin, by the names that torchvision and timm give them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedbench.loading.pixels.operations import Op
from feedbench.loading.recipes.draws import Among, Amount, Draws
from feedbench.loading.recipes.steps import Adjust, Maybe, Range, Step, Steps
from feedbench.loading.recipes.warps import Rotate, Shear, Shift, Warping

_PLAIN = {"AutoContrast": Op.AUTOCONTRAST, "Equalize": Op.EQUALIZE, "Invert": Op.INVERT}
_ENHANCING = {"Brightness": Op.BRIGHTNESS, "Color": Op.SATURATION, "Contrast": Op.CONTRAST, "Sharpness": Op.SHARPNESS}
_ADJUSTING = _ENHANCING | {
    "Posterize": Op.POSTERIZE,
    "Solarize": Op.SOLARIZE,
    "Desaturate": Op.SATURATION,
    "GaussianBlur": Op.BOX_BLUR,
}


def maybe(chance: float, *steps: Step) -> Steps:
    return () if chance <= 0 or not steps else steps if chance >= 1 else (Maybe(float(chance), steps),)


def _operation(name: str, amount: Amount, warping: Warping, **shifting: bool) -> Step:
    match name:
        case "ShearX" | "ShearY":
            return Shear("XY".index(name[-1]), amount, warping=warping)
        case "TranslateX" | "TranslateY":
            return Shift("XY".index(name[-1]), amount, warping=warping, **shifting)
        case "Rotate":
            return Rotate(amount, warping=warping)
        case "SolarizeAdd":
            return Adjust(Op.SOLARIZE_ADD, amount, (128,))
    return Adjust(_ADJUSTING[name], amount)


def torchvision_operation(
    name: str, magnitudes: Iterable[float], signed: bool, warping: Warping, relative: bool = False
) -> Steps:
    """At one of these magnitudes. `relative` ones are shares of the side."""
    if name == "Identity" or name in _PLAIN:
        return (Adjust(_PLAIN[name]),) if name in _PLAIN else ()
    # torchvision's magnitudes are float32, whose last digit is noise.
    sizes = [float(f"{each:.5g}") for each in magnitudes]
    amounts = [(name in _ENHANCING) + sign * size for sign in ((1, -1) if signed else (1,)) for size in sizes]
    return (_operation(name, Among(tuple(amounts)), warping, relative=relative, whole=True),)


@dataclass(frozen=True)
class Magnitude:
    """timm's, from 0 to 10."""

    mean: float
    std: float = 0
    """Infinity means uniform, up to the mean."""
    most: float = 10


@dataclass(frozen=True)
class Level:
    """An operation's parameter, as a straight line over a tenth of its magnitude."""

    magnitude: Magnitude
    slope: float
    start: float = 0
    signed: bool = False
    whole: bool = False
    bounds: Range = (-math.inf, math.inf)
    spread_from: float | None = None
    """The parameter is then drawn between this and the line."""

    def draw(self, draws: Draws) -> np.ndarray:
        given, chance = self.magnitude, draws.uniform(3).T
        if given.std == math.inf:
            magnitude = given.mean * chance[0]
        else:
            magnitude = given.mean + given.std * draws.of("magnitude").normal(1)[:, 0]
        rise = np.minimum(np.maximum(magnitude, 0), given.most) / 10 * self.slope
        rise = np.where(chance[1] < 0.5, rise, -rise) if self.signed else np.trunc(rise) if self.whole else rise
        level = np.minimum(np.maximum(self.start + rise, self.bounds[0]), self.bounds[1])
        return np.asarray(level if self.spread_from is None else level + (self.spread_from - level) * chance[2])


_BITS, _THRESHOLD = {"whole": True, "bounds": (0, 8)}, {"whole": True, "bounds": (0, 256)}
_RISING = {"slope": 0.9, "start": 1, "signed": True, "bounds": (0.1, math.inf)}
# By timm's name: the operation, and its Level. A shift's slope is a setting.
_TIMM: dict[str, tuple[str, dict[str, Any]]] = {
    "Rotate": ("Rotate", {"slope": 30, "signed": True}),
    "Posterize": ("Posterize", {"slope": 4, **_BITS}),
    "PosterizeIncreasing": ("Posterize", {"slope": -4, "start": 4, **_BITS}),
    "PosterizeOriginal": ("Posterize", {"slope": 4, "start": 4, **_BITS}),
    "Solarize": ("Solarize", {"slope": 256, **_THRESHOLD}),
    "SolarizeIncreasing": ("Solarize", {"slope": -256, "start": 256, **_THRESHOLD}),
    "SolarizeAdd": ("SolarizeAdd", {"slope": 110, "whole": True, "bounds": (0, 128)}),
    "Desaturate": ("Desaturate", {"slope": -0.5, "start": 0.5, "bounds": (0, 0.5)}),
    "GaussianBlur": ("GaussianBlur", {"slope": 1.9, "start": 0.1, "bounds": (0.1, 2)}),
    "GaussianBlurRand": ("GaussianBlur", {"slope": 2, "bounds": (0, 2), "spread_from": 0.1}),
    **{name: (name, {"slope": 1.8, "start": 0.1}) for name in _ENHANCING},
    **{f"{name}Increasing": (name, _RISING) for name in _ENHANCING},
    **{f"Shear{axis}": (f"Shear{axis}", {"slope": 0.3, "signed": True}) for axis in "XY"},
    **{f"Translate{axis}{kind}": (f"Translate{axis}", {"signed": True}) for axis in "XY" for kind in ("", "Rel")},
}


def timm_operation(name: str, chance: float, magnitude: Magnitude, warping: Warping, shift: float = 0.45) -> Steps:
    """`shift` is the greatest one: a share of the side if the name ends in Rel, and else in pixels."""
    if name in _PLAIN:
        return maybe(chance, Adjust(_PLAIN[name]))
    operation, line = _TIMM[name]
    level = Level(magnitude, **{"slope": shift, **line})
    return maybe(chance, _operation(operation, level, warping, relative=name.endswith("Rel")))
