"""Well-known recipes by name. Each is a table of steps for each view; stock.py has them in their own libraries."""

from collections.abc import Callable
from functools import partial

import numpy as np

from feedbench.loading.pixels.operations import Filter, Op
from feedbench.loading.recipes.draws import Among, Uniform, always
from feedbench.loading.recipes.erasing import Erase
from feedbench.loading.recipes.geometry import (
    Crop,
    Fill,
    Flip,
    Move,
    Pad,
    RandomResizedCrop,
    Resampling,
    Resize,
    ScaleJitter,
    ShortSide,
)
from feedbench.loading.recipes.policies import Magnitude, maybe, timm_operation, torchvision_operation
from feedbench.loading.recipes.recipe import BYTES, Recipe, Transform, Values
from feedbench.loading.recipes.steps import Adjust, Choose, Range, Size, Step, colour_jitter
from feedbench.loading.recipes.warps import Shift, Warping

Table = dict[str, tuple[Move | Step, ...]]
MEAN_COLOUR = (124, 116, 104)
"""ImageNet's, which normalising makes zero."""
_BICUBIC = Resampling((Filter.BICUBIC,))
_FLIP: Table = {"RandomHorizontalFlip": (Flip(),)}
_ENHANCING = ("Brightness", "Color", "Contrast", "Sharpness")


def _erasing(values: Values, chance: float, scale: Range, ratio: Range, noise: bool) -> Table:
    if not values.normalised:
        return {"RandomErasing": (Erase(chance, scale, ratio, MEAN_COLOUR, on_bytes=True),)}
    return {"RandomErasing": (Erase(chance, scale, ratio, "noise" if noise else (0, 0, 0)),)}


def _trivial_augment(size: Size | None, values: Values) -> list[Table]:
    bins, warping = np.arange(31) / 30, Warping((Filter.BILINEAR,))
    signed = {"ShearX": 0.99, "ShearY": 0.99, "TranslateX": 32, "TranslateY": 32, "Rotate": 135}
    signed |= dict.fromkeys(_ENHANCING, 0.99)
    magnitudes = {"Identity": bins} | {name: most * bins for name, most in signed.items()}
    magnitudes |= {"Posterize": 8 - np.rint(6 * bins), "Solarize": 255 * (1 - bins)}
    magnitudes |= {"AutoContrast": bins, "Equalize": bins}
    options = tuple(torchvision_operation(name, each, name in signed, warping) for name, each in magnitudes.items())
    return [
        {"RandomResizedCrop": (RandomResizedCrop(size or (176, 176)),), **_FLIP}
        | {"TrivialAugmentWide": (Choose(options),)}
        | _erasing(values, 0.1, (0.02, 0.33), (0.3, 3.3), noise=False)
    ]


def _rand_augment(size: Size | None, values: Values) -> list[Table]:
    names = (
        *("AutoContrast", "Equalize", "Invert", "Rotate", "PosterizeIncreasing", "SolarizeIncreasing", "SolarizeAdd"),
        *("ColorIncreasing", "ContrastIncreasing", "BrightnessIncreasing", "SharpnessIncreasing"),
        *("ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
    )
    warping = Warping((Filter.BICUBIC,), Fill(MEAN_COLOUR))
    options = tuple(timm_operation(name, 0.5, Magnitude(9, 0.5), warping) for name in names)
    return [
        {"RandomResizedCrop": (RandomResizedCrop(size or (224, 224), resampling=_BICUBIC),), **_FLIP}
        | {"RandAugment": (Choose(options, 2),)}
        | _erasing(values, 0.25, (0.02, 1 / 3), (0.3, 1 / 0.3), noise=True)
    ]


def _contrastive(size: Size, scale: Range, jitter: tuple[float, ...], blur: float, solarize: float = 0) -> Table:
    brightness, contrast, saturation = ((1 - most, 1 + most) for most in jitter[:3])
    return {
        "RandomResizedCrop": (RandomResizedCrop(size, scale, resampling=_BICUBIC),),
        **_FLIP,
        "ColorJitter": maybe(0.8, colour_jitter(brightness, contrast, saturation, (-jitter[3], jitter[3]))),
        "RandomGrayscale": maybe(0.2, Adjust(Op.GREY)),
        "GaussianBlur": maybe(blur, Adjust(Op.BOX_BLUR, Uniform(0.1, 2))),
        "RandomSolarize": maybe(solarize, Adjust(Op.SOLARIZE, always(128))),
    }


def _simclr(size: Size | None, values: Values) -> list[Table]:
    return [_contrastive(size or (224, 224), (0.08, 1), (0.8, 0.8, 0.8, 0.2), blur=0.5)] * 2


def _dino(size: Size | None, values: Values) -> list[Table]:
    (height, width), jitter = size or (224, 224), (0.4, 0.4, 0.2, 0.1)
    local = max(1, round(height * 96 / 224)), max(1, round(width * 96 / 224))
    return [
        _contrastive((height, width), (0.4, 1), jitter, blur=1),
        _contrastive((height, width), (0.4, 1), jitter, blur=0.1, solarize=0.2),
        *[_contrastive(local, (0.05, 0.4), jitter, blur=0.5)] * 8,
    ]


def _cifar(size: Size | None, values: Values) -> list[Table]:
    # Padding by 4 and cropping at the picture's own size is a shift, whatever that size is.
    shifts = tuple(Shift(axis, Among(tuple(range(-4, 5)))) for axis in (0, 1))
    return [{"Resize": (Resize(size),) if size else (), **_FLIP, "RandomCrop": shifts}]


def _segmentation(size: Size | None, values: Values) -> list[Table]:
    size = size or (480, 480)
    base = round(max(size) * 520 / 480)
    return [
        {"RandomResize": (ShortSide(tuple(range(max(1, base // 2), 2 * base))),), **_FLIP}
        | {"Pad": (Pad(size=size, where="after", fill=Fill(mask=255)),), "RandomCrop": (Crop(size, "anywhere"),)}
    ]


def _scale_jitter(size: Size | None, values: Values) -> list[Table]:
    size = size or (1024, 1024)
    crop = Pad(size=size, where="after", fill=Fill((123, 117, 104))), Crop(size, "diagonal")
    return [{"ScaleJitter": (ScaleJitter(size, (0.1, 2)),), "FixedSizeCrop": crop, **_FLIP}]


PRESETS: dict[str, Callable[[Size | None, Values], list[Table]]] = {
    "trivial_augment": _trivial_augment,
    "rand_augment": _rand_augment,
    "simclr": _simclr,
    "dino": _dino,
    "cifar": _cifar,
    "segmentation": _segmentation,
    "scale_jitter": _scale_jitter,
}


def _stock(name: str, size: Size | None, values: Values, view: int) -> Transform:
    from feedbench.loading.recipes.stock import stock_preset

    return stock_preset(name, size, values, view)


def preset(name: str, size: Size | None = None, values: Values = BYTES) -> tuple[Recipe, ...]:
    """Its views, at their usual size or at this one."""
    recipes = []
    for view, table in enumerate(PRESETS[name](size, values)):
        names, parts = [each for each in table if table[each]], [part for own in table.values() for part in own]
        recipes.append(Recipe.of(parts, values, names=(*names,), stock=partial(_stock, name, size, values, view)))
    return tuple(recipes)
