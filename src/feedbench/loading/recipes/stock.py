"""The crop options and the presets as users write them with torchvision and timm, for baselines and tests."""

import inspect
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from PIL import Image, ImageFilter
from torchvision import transforms, tv_tensors
from torchvision.transforms import InterpolationMode, v2

from feedbench.errors import UserError
from feedbench.loading.recipes.finishing import dtype_of
from feedbench.loading.recipes.functions import Chain, as_function
from feedbench.loading.recipes.geometry import Cover, Crop, Fill, Flip, KeepRatio, Move, Pad, RandomResizedCrop, Resize
from feedbench.loading.recipes.python_steps import same_bytes
from feedbench.loading.recipes.recipe import Transform, Values
from feedbench.loading.recipes.steps import Range, Size

_MEAN_COLOUR = (124, 116, 104)


class PillowBlur:
    """As SimCLR's and DINO's ports to PyTorch have it."""

    def __call__(self, image: Image.Image) -> Image.Image:
        return image.filter(ImageFilter.GaussianBlur(torch.empty(1).uniform_(0.1, 2).item()))


class _OwnSizeCrop:
    def __call__(self, image: Image.Image) -> Any:
        return transforms.RandomCrop(image.size[::-1], padding=4)(image)


class _PadTo(v2.Transform):  # type: ignore[misc]
    """To the right and below, or all round. `crop` first cuts what is too much, at one share of the excess each way."""

    def __init__(self, size: Size, fill: Fill, around: bool = False, crop: bool = False) -> None:
        super().__init__()
        self.size, self.fill, self.around, self.crop = size, fill, around, crop

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"sides": v2.query_size(flat_inputs), "share": torch.rand(1).item()}

    def transform(self, picture: Any, params: dict[str, Any]) -> Any:
        (height, width), (high, wide) = params["sides"], self.size
        if self.crop:
            top, left = (int(max(excess, 0) * params["share"]) for excess in (height - high, width - wide))
            picture = self._call_kernel(v2.functional.crop, picture, top, left, min(height, high), min(width, wide))
        across, down = max(wide - width, 0), max(high - height, 0)
        left, top = (across // 2, down // 2) if self.around else (0, 0)
        fill = self.fill.mask if isinstance(picture, tv_tensors.Mask) else list(self.fill.colour)
        return self._call_kernel(v2.functional.pad, picture, [left, top, across - left, down - top], fill=fill)


class _Proportional:
    def __init__(self, move: Cover | KeepRatio, mode: InterpolationMode) -> None:
        self.move, self.mode = move, mode

    def __call__(self, image: Image.Image) -> Any:
        (width, height), (high, wide) = image.size, self.move.size
        if isinstance(self.move, Cover):
            size = max(high, wide * height // width), max(wide, high * width // height)
        else:
            shrink = max(height / high, width / wide)
            size = max(1, round(height / shrink)), max(1, round(width / shrink))
        return transforms.functional.resize(image, size, self.mode)


class _Checked:
    def __init__(self, transform: Transform) -> None:
        self.transform = as_function(transform)

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        return same_bytes(self.transform(image), tuple(image.shape))


def _stock_move(move: Move, mode: InterpolationMode) -> Any:
    match move:
        case RandomResizedCrop(size, scale, ratio):
            return transforms.RandomResizedCrop(size, scale, ratio, mode)
        case Resize(size):
            return transforms.Resize(size, mode)
        case Cover((height, width)) if height == width:
            return transforms.Resize(height, mode)
        case Cover() | KeepRatio():
            return _Proportional(move, mode)
        case Pad(size=(height, width), fill=fill):
            return _PadTo((height, width), fill, around=True)
        case Crop(size):
            return transforms.CenterCrop(size)
        case Flip(chance):
            return transforms.RandomHorizontalFlip(chance)
    raise TypeError(f"no view has the move {move}")


def _converted(values: Values) -> list[Any]:
    if not values.floats:
        return [transforms.PILToTensor()]
    normalize = [transforms.Normalize(values.mean, values.std)] * values.normalised
    cast = [transforms.ConvertImageDtype(dtype_of(values))] * (values.dtype != "float32")
    return [transforms.ToTensor(), *normalize, *cast]


def stock_view(moves: Sequence[Move], filter_name: str, transform: Transform | None) -> Transform:
    """It delivers bytes."""
    steps = [*(_stock_move(move, InterpolationMode(filter_name)) for move in moves), transforms.PILToTensor()]
    composed: Transform = transforms.Compose([*steps, *([_Checked(transform)] if transform else [])])
    return composed


def v2_steps(transform: Any) -> list[Any]:
    """Its steps, with those of torchvision's v1 in their v2 form, which also moves masks and boxes."""
    kind = type(transform)
    if kind is _Checked:
        return v2_steps(transform.transform)
    if kind in (Chain, transforms.Compose, v2.Compose):
        inner = transform.functions if kind is Chain else transform.transforms
        return [step for each in inner for step in v2_steps(each)]
    if kind is not getattr(transforms, kind.__name__, None) or kind is transforms.Lambda:
        return [transform]
    settings = {name: getattr(transform, name) for name in inspect.signature(kind).parameters}
    if "transforms" in settings:
        settings["transforms"] = [v2.Compose(v2_steps(each)) for each in settings["transforms"]]
    return [getattr(v2, kind.__name__)(**settings)]


def _erasing(values: Values, chance: float, scale: Range, ratio: Range, value: Any) -> list[Any]:
    if values.normalised:
        return [*_converted(values), transforms.RandomErasing(chance, scale, ratio, value)]
    erasing = transforms.RandomErasing(chance, scale, ratio, _MEAN_COLOUR)
    return [transforms.PILToTensor(), erasing, *[transforms.ConvertImageDtype(dtype_of(values))] * values.floats]


def _rand_augment(size: Size, values: Values) -> list[Any]:
    if find_spec("timm") is None:
        raise UserError("the stock form of the recipe rand_augment is timm's, which is not installed; pip install timm")
    from timm.data import create_transform

    made = create_transform((3, *size), True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic")
    return [*made.transforms[:3], *_erasing(values, 0.25, (0.02, 1 / 3), (0.3, 1 / 0.3), "random")]


def _contrastive(size: Size, scale: Range, jitter: tuple[float, ...], blur: float, solarize: float = 0) -> list[Any]:
    return [
        transforms.RandomResizedCrop(size, scale, interpolation=InterpolationMode.BICUBIC),
        transforms.RandomHorizontalFlip(),
        transforms.RandomApply([transforms.ColorJitter(*jitter)], 0.8),
        transforms.RandomGrayscale(0.2),
        transforms.RandomApply([PillowBlur()], blur),
        *[transforms.RandomSolarize(128, solarize)] * bool(solarize),
    ]


def _dino(size: Size, view: int) -> list[Any]:
    jitter, local = (0.4, 0.4, 0.2, 0.1), (max(1, round(size[0] * 96 / 224)), max(1, round(size[1] * 96 / 224)))
    if view >= 2:
        return _contrastive(local, (0.05, 0.4), jitter, 0.5)
    return _contrastive(size, (0.4, 1), jitter, *((0.1, 0.2) if view else (1, 0)))


def _with_targets(name: str, size: Size | None, values: Values) -> list[Any]:
    """In v2, which also moves masks and boxes."""
    if name == "segmentation":
        size = size or (480, 480)
        base = round(max(size) * 520 / 480)
        steps = [v2.RandomResize(max(1, base // 2), 2 * base), v2.RandomHorizontalFlip()]
        steps += [_PadTo(size, Fill(mask=255)), v2.RandomCrop(size)]
    else:
        size = size or (1024, 1024)
        steps = [v2.ScaleJitter(size[::-1]), _PadTo(size, Fill((123, 117, 104)), crop=True), v2.RandomHorizontalFlip()]
    floats = [v2.ToDtype(dtype_of(values), scale=True), v2.Normalize(values.mean, values.std)]
    return [*steps, v2.PILToTensor(), *floats[: values.floats + values.normalised]]


def stock_preset(name: str, size: Size | None, values: Values, view: int) -> Transform:
    flip = transforms.RandomHorizontalFlip()
    if name in ("segmentation", "scale_jitter"):
        composed: Transform = v2.Compose(_with_targets(name, size, values))
        return composed
    if name == "trivial_augment":
        policy = transforms.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)
        steps = [transforms.RandomResizedCrop(size or 176), flip, policy]
        steps += _erasing(values, 0.1, (0.02, 0.33), (0.3, 3.3), 0)
    elif name == "rand_augment":
        steps = _rand_augment(size or (224, 224), values)
    elif name == "simclr":
        steps = _contrastive(size or (224, 224), (0.08, 1), (0.8, 0.8, 0.8, 0.2), 0.5) + _converted(values)
    elif name == "dino":
        steps = _dino(size or (224, 224), view) + _converted(values)
    else:
        steps = [*([transforms.Resize(size)] if size else []), flip, _OwnSizeCrop(), *_converted(values)]
    composed = transforms.Compose(steps)
    return composed
