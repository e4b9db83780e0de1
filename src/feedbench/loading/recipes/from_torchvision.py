"""torchvision's transforms, v1 and v2, as steps. Each function takes the attributes of its class."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedbench.loading.pixels.operations import Op
from feedbench.loading.recipes.draws import Uniform, always
from feedbench.loading.recipes.erasing import Erase
from feedbench.loading.recipes.geometry import (
    Crop,
    Flip,
    Pad,
    RandomResizedCrop,
    Resize,
    ScaleJitter,
    ShortSide,
    ZoomOut,
)
from feedbench.loading.recipes.policies import maybe, torchvision_operation
from feedbench.loading.recipes.reading import Context, Part, Translator, ends, numbers, require, size_of
from feedbench.loading.recipes.recipe import Values
from feedbench.loading.recipes.steps import (
    Adjust,
    Choose,
    GaussianBlur,
    ShuffleChannels,
    Shuffled,
    Steps,
    colour_jitter,
)
from feedbench.loading.recipes.warps import Affine, Rotate, Warping

Parts = Sequence[Part]
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def _is_v2(at: Context) -> bool:
    return ".v2." in type(at.step).__module__


def _resize(at: Context, size: Any, interpolation: Any, max_size: int | None, antialias: Any) -> Parts:
    resampling = at.resampling(interpolation, antialias)
    if size is None:
        return [ShortSide((size_of(max_size)[0],), max_size, resampling=resampling)]
    if len(numbers(size)) == 2:
        require(max_size is None)
        return [Resize(size_of(size), resampling=resampling)]
    require(max_size is None or max_size > size_of(size)[0])
    return [ShortSide(size_of(size)[:1], max_size, resampling=resampling)]


def random_resized_crop(
    at: Context, size: Any, scale: Any, ratio: Any, interpolation: Any, antialias: Any = True, log_ratio: Any = None
) -> Parts:
    require(ends(scale)[0] >= 0 and ends(ratio)[0] > 0)
    resampling = at.resampling(interpolation, antialias)
    return [RandomResizedCrop(size_of(size), ends(scale), ends(ratio), resampling=resampling)]


def _random_resize(at: Context, min_size: int, max_size: int, interpolation: Any, antialias: Any) -> Parts:
    require(0 < min_size < max_size)
    return [ShortSide(tuple(range(min_size, max_size)), resampling=at.resampling(interpolation, antialias))]


def _shortest_size(at: Context, min_size: Any, max_size: int | None, interpolation: Any, antialias: Any) -> Parts:
    lengths = tuple(size_of(each)[0] for each in min_size)
    return [ShortSide(lengths, max_size, resampling=at.resampling(interpolation, antialias))]


def _scale_jitter(at: Context, target_size: Any, scale_range: Any, interpolation: Any, antialias: Any) -> Parts:
    width, height = size_of(target_size)  # In this order, although its docs say the other.
    return [ScaleJitter((height, width), ends(scale_range), resampling=at.resampling(interpolation, antialias))]


def centre_crop(at: Context, size: Any, fill: Any = 0, padding_mode: str = "constant") -> Parts:
    return [Pad(size=size_of(size), fill=at.fill(fill), padding=at.padding(padding_mode)), Crop(size_of(size))]


def _margins(padding: Any) -> tuple[int, ...]:
    margins = numbers(padding)
    require(len(margins) in (1, 2, 4) and all(each >= 0 and each % 1 == 0 for each in margins))
    return tuple(map(int, margins * (4 // len(margins))))


def _pad(at: Context, padding: Any, fill: Any, padding_mode: str) -> Parts:
    return [Pad(_margins(padding), fill=at.fill(fill), padding=at.padding(padding_mode))]


def random_crop(
    at: Context, size: Any, fill: Any, padding_mode: str, padding: Any = None, pad_if_needed: bool = True
) -> Parts:
    crop = Crop(size_of(size), "anywhere")
    if padding is None and not pad_if_needed:
        return [crop]
    left, top, right, bottom = _margins(0 if padding is None else padding)
    if _is_v2(at):
        top, right = right, top
    else:  # It pads twice, which differs from once where a reflection is reflected.
        require(not (padding and pad_if_needed) or padding_mode in ("constant", "edge"))
    least = crop.size if pad_if_needed else None
    return [Pad((left, top, right, bottom), least, "both", at.fill(fill), at.padding(padding_mode)), crop]


def _zoom_out(at: Context, p: float, fill: Any, side_range: Any) -> Parts:
    return [ZoomOut(p, ends(side_range), at.fill(fill))]


def _rotation(at: Context, degrees: Any, interpolation: Any, expand: bool, center: Any, fill: Any) -> Parts:
    require(not expand, "it expands the canvas")
    centre = None if center is None else (float(center[0]), float(center[1]))
    return [Rotate(Uniform(*ends(degrees)), centre, warping=at.warping(interpolation, fill))]


def _affine(
    at: Context, degrees: Any, translate: Any, scale: Any, shear: Any, interpolation: Any, fill: Any, center: Any
) -> Parts:
    shears, (across, down) = (*numbers(shear or ()), 0, 0, 0, 0), numbers(translate or (0, 0))
    centre = None if center is None else (float(center[0]), float(center[1]))
    ranges = ends(scale or (1, 1)), ends(shears[:2]), ends(shears[2:4])
    return [Affine(ends(degrees), (across, down), *ranges, centre, warping=at.warping(interpolation, fill))]


def _adjust(at: Context, p: float, op: Op, amount: float | None = None, most: float = float("inf")) -> Steps:
    at.need_bytes()
    require(amount is None or 0 <= amount <= most)
    return maybe(p, Adjust(op, None if amount is None else always(float(amount))))


def _jitter(at: Context, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Parts:
    at.need_bytes()
    ranges = [None if each is None else ends(each) for each in (brightness, contrast, saturation, hue)]
    return [colour_jitter(ranges[0], ranges[1], ranges[2], ranges[3], Op.HUE if at.on_pil else Op.TORCH_HUE)]


def _photometric(at: Context, brightness: Any, contrast: Any, saturation: Any, hue: Any, p: float) -> Parts:
    at.need_bytes()
    ranges = {Op.BRIGHTNESS: brightness, Op.CONTRAST: contrast, Op.SATURATION: saturation}
    ranges[Op.HUE if at.on_pil else Op.TORCH_HUE] = hue
    first, between, *colours = (maybe(p, Adjust(op, Uniform(*ends(each)))) for op, each in ranges.items())
    return [*first, Shuffled((between, colours[0] + colours[1])), *maybe(p, ShuffleChannels())]


def _permutation(at: Context) -> Parts:
    at.need_bytes()
    return [ShuffleChannels()]


def _grey(at: Context, num_output_channels: int) -> Parts:
    require(num_output_channels in (1, 3))
    return [*_adjust(at, 1, Op.GREY), replace(at.values, channels=num_output_channels)]


def _blur(at: Context, kernel_size: Any, sigma: Any) -> Parts:
    at.need_bytes()
    require(max(size_of(kernel_size)) <= 1023 and ends(sigma)[1] <= 256, "it is wider than the kernel's blur")
    return [GaussianBlur(size_of(kernel_size), Uniform(*ends(sigma)))]


def _space(at: Context, bins: int, side: int) -> dict[str, tuple[tuple[float, ...], bool]]:
    """A policy's own table of magnitudes, for a square of this side, since users edit it."""
    step = at.step
    if _is_v2(at):
        space = {name: (of(bins, side, side), signed) for name, (of, signed) in step._AUGMENTATION_SPACE.items()}
    else:
        space = step._augmentation_space(bins, *[(side, side)] * (type(step).__name__ != "TrivialAugmentWide"))
    tops = {"Solarize": 255 if _is_v2(at) else 1}
    return {
        name: (tuple(each * tops.get(name, 1) for each in numbers(0 if values is None else values)), signed)
        for name, (values, signed) in space.items()
    }


class _Policy:
    def __init__(self, at: Context, bins: int, warping: Warping) -> None:
        self.space, self._doubled, self._warping = _space(at, bins, 1), _space(at, bins, 2), warping

    def operation(self, name: str, magnitude: int | None = None) -> Steps:
        """At this step of its magnitudes, or else at any."""
        magnitudes, signed = self.space[name]
        chosen = magnitudes if magnitude is None or len(magnitudes) == 1 else [magnitudes[magnitude]]
        return torchvision_operation(name, chosen, signed, self._warping, self._doubled[name][0] != magnitudes)


def _rand_augment(
    at: Context, num_magnitude_bins: int, interpolation: Any, fill: Any, num_ops: int = 1, magnitude: int | None = None
) -> Parts:
    policy = _Policy(at, num_magnitude_bins, at.warping(interpolation, fill))
    return [Choose(tuple(policy.operation(name, magnitude) for name in policy.space), num_ops)]


def _auto_augment(at: Context, policy: Any, policies: Any, interpolation: Any, fill: Any) -> Parts:
    own = _Policy(at, 10, at.warping(interpolation, fill))
    pairs = ([step for name, p, level in pair for step in maybe(p, *own.operation(name, level))] for pair in policies)
    return [Choose(tuple(map(tuple, pairs)))]


def _choice(at: Context, transforms: Any, p: Any) -> Parts:
    weights = None if p is None else numbers(p)
    require(weights is None or (len(weights) == len(transforms) and min(weights) >= 0 < max(weights)))
    return [Choose(tuple(at.inner([each]) for each in transforms), weights=weights)]


def to_bytes_tensor(at: Context) -> Parts:
    """v1 refuses a tensor, which the others pass on."""
    require(at.on_pil or not type(at.step).__module__.endswith("transforms.transforms"))
    return [replace(at.values, form="tensor")] if at.on_pil else []


def to_tensor(at: Context) -> Parts:
    if not to_bytes_tensor(at):
        return []
    return [replace(at.values, form="tensor", dtype=str(sys.modules["torch"].get_default_dtype()).partition(".")[2])]


def _to_dtype(at: Context, dtype: Any, scale: bool = True) -> Parts:
    at.need_tensor()
    name = str(at.by_type(dtype)).removeprefix("torch.")
    if name == at.values.dtype:
        return []
    require(name in _FLOATS and (scale or at.values.floats))
    return [replace(at.values, dtype=name)]


def _to_pil(at: Context, mode: str | None) -> Parts:
    at.need_bytes()
    require(mode is None and (_is_v2(at) or not at.on_pil))
    return [replace(at.values, form="pil")]


def _normalised(at: Context, values: Values, mean: Any, std: Any) -> Values:
    require(values.floats and not values.normalised, "it is not given floats from 0 to 1")
    require(all(at.per_channel(std)))
    return replace(values, mean=at.per_channel(mean), std=at.per_channel(std))


def _erasing(at: Context, p: float, scale: Any, ratio: Any, value: Any, inplace: bool, log_ratio: Any = None) -> Parts:
    at.need_tensor()
    require(ends(ratio)[0] > 0)
    if value is None or isinstance(value, str):
        require(at.values.floats, "it writes noise into bytes")
        return [Erase(p, ends(scale), ends(ratio), "noise")]
    colour = at.per_channel(value) if at.values.floats else at.fill(value).colour
    return [Erase(p, ends(scale), ends(ratio), colour, on_bytes=not at.values.floats)]


def _pretrained(
    at: Context, crop_size: Any, resize_size: Any, mean: Any, std: Any, interpolation: Any, antialias: Any
) -> Parts:
    """`weights.transforms()`, of a classifier or, without a crop, of a segmentation network."""
    at.need_bytes()
    resize = [] if resize_size is None else _resize(at, resize_size, interpolation, None, antialias)
    floats = replace(at.values, form="tensor", dtype="float32")
    return [*resize, *([] if crop_size is None else centre_crop(at, crop_size)), _normalised(at, floats, mean, std)]


def _sanitize(at: Context, min_size: float, labels_getter: Any, min_area: float = 1) -> Parts:
    """The loader always clips boxes, and drops the empty ones."""
    require(min_size == min_area == 1)
    return []


_V1_AND_V2: dict[str, dict[str, Translator]] = {
    "_container": {
        "RandomApply": lambda at, transforms, p: maybe(p, *at.inner(transforms)),
        "RandomChoice": _choice,
        "RandomOrder": lambda at, transforms: [Shuffled(tuple(at.inner([each]) for each in transforms))],
    },
    "_geometry": {
        "Resize": _resize,
        "RandomResizedCrop": random_resized_crop,
        "CenterCrop": lambda at, size: centre_crop(at, size),
        "RandomCrop": random_crop,
        "Pad": _pad,
        "RandomHorizontalFlip": lambda at, p: [Flip(float(p))],
        "RandomVerticalFlip": lambda at, p: [Flip(float(p), axis=1)],
        "RandomRotation": _rotation,
        "RandomAffine": _affine,
        "RandomResize": _random_resize,
        "RandomShortestSize": _shortest_size,
        "ScaleJitter": _scale_jitter,
        "RandomZoomOut": _zoom_out,
    },
    "_color": {
        "ColorJitter": _jitter,
        "Grayscale": _grey,
        "RandomGrayscale": lambda at, p: _adjust(at, p, Op.GREY),
        "RandomInvert": lambda at, p: _adjust(at, p, Op.INVERT),
        "RandomEqualize": lambda at, p: _adjust(at, p, Op.EQUALIZE),
        "RandomAutocontrast": lambda at, p: _adjust(at, p, Op.AUTOCONTRAST),
        "RandomPosterize": lambda at, p, bits: _adjust(at, p, Op.POSTERIZE, bits, most=8),
        "RandomSolarize": lambda at, p, threshold: _adjust(at, p, Op.SOLARIZE, threshold, most=256),
        "RandomAdjustSharpness": lambda at, p, sharpness_factor: _adjust(at, p, Op.SHARPNESS, sharpness_factor),
        "RandomPhotometricDistort": _photometric,
        "RandomChannelPermutation": _permutation,
        "RGB": lambda at: [replace(at.values, channels=3)],
    },
    "_misc": {
        "GaussianBlur": _blur,
        "Normalize": lambda at, mean, std, inplace: [_normalised(at, at.values, mean, std)],
        "ConvertImageDtype": _to_dtype,
        "ToDtype": _to_dtype,
        "Identity": lambda at: [],
        "SanitizeBoundingBoxes": _sanitize,
    },
    "_meta": {"ClampBoundingBoxes": lambda at, clamping_mode=None: []},
    "_type_conversion": {
        "PILToTensor": to_bytes_tensor,
        "ToPILImage": _to_pil,
        "ToImage": lambda at: [replace(at.values, form="image")],
        "ToPureTensor": lambda at: [] if at.on_pil else [replace(at.values, form="tensor")],
    },
    "_deprecated": {"ToTensor": to_tensor},
    "_augment": {"RandomErasing": _erasing},
    "_auto_augment": {"RandAugment": _rand_augment, "TrivialAugmentWide": _rand_augment, "AutoAugment": _auto_augment},
}
"""By their module in v2."""

TRANSLATORS: dict[str, Translator] = {
    **{
        f"torchvision.transforms.{home}.{name}": translator
        for module, translators in _V1_AND_V2.items()
        for home in (f"v2.{module}", "autoaugment" if module == "_auto_augment" else "transforms")
        for name, translator in translators.items()
    },
    "torchvision.transforms._presets.ImageClassification": _pretrained,
    "torchvision.transforms._presets.SemanticSegmentation": lambda at, **own: _pretrained(at, None, **own),
    "torchvision.transforms._presets.ObjectDetection": lambda at: [replace(at.values, form="tensor", dtype="float32")],
    "torch.nn.modules.linear.Identity": lambda at: [],
}
