"""What timm's `create_transform` returns, as steps. Each function takes the attributes of its class."""

import math
import sys
from typing import Any

from feedbench.loading.recipes.erasing import Erase
from feedbench.loading.recipes.from_torchvision import (
    Parts,
    centre_crop,
    random_crop,
    random_resized_crop,
    to_bytes_tensor,
    to_tensor,
)
from feedbench.loading.recipes.geometry import KeepRatio, Pad
from feedbench.loading.recipes.policies import Magnitude, timm_operation
from feedbench.loading.recipes.reading import Context, Translator, ends, numbers, require, size_of
from feedbench.loading.recipes.steps import Choose

_POLICIES = "timm.data.auto_augment"


def _keep_ratio(
    at: Context,
    size: Any,
    interpolation: Any,
    longest: float,
    random_scale_prob: float = 0,
    random_scale_range: Any = (1, 1),
    random_scale_area: bool = False,
    random_aspect_prob: float = 0,
    random_aspect_range: Any = (1, 1),
) -> Parts:
    require(random_scale_area or not random_scale_prob)
    area, aspect = (random_scale_prob, ends(random_scale_range)), (random_aspect_prob, ends(random_aspect_range))
    return [KeepRatio(size_of(size), longest, area, aspect, resampling=at.resampling(interpolation))]


def _operation(
    at: Context,
    name: str,
    aug_fn: Any,
    level_fn: Any,
    prob: float,
    magnitude: float,
    hparams: dict[str, Any],
    kwargs: dict[str, Any],
    magnitude_std: float,
    magnitude_max: float | None,
) -> Parts:
    at.need_pil()
    timm, functions = sys.modules[_POLICIES], (aug_fn, getattr(level_fn, "func", level_fn) or aug_fn)
    own = aug_fn is timm.NAME_TO_OP[name] and level_fn is timm.LEVEL_TO_ARG[name]
    require(own and {each.__module__ for each in functions} == {_POLICIES}, "it calls a function of your own")
    require(kwargs.keys() == {"fillcolor", "resample"} and len(numbers(kwargs["fillcolor"])) == at.values.channels)
    shift = hparams["translate_const"] if name in ("TranslateX", "TranslateY") else hparams.get("translate_pct", 0.45)
    level = Magnitude(magnitude, max(magnitude_std, 0), magnitude_max or 10)
    return timm_operation(name, prob, level, at.warping(kwargs["resample"], kwargs["fillcolor"]), shift)


def _rand_augment(at: Context, ops: Any, num_layers: int, choice_weights: Any) -> Parts:
    weights = None if choice_weights is None else numbers(choice_weights)
    require(weights is None or num_layers <= sum(map(bool, weights)))
    return [Choose(tuple(at.inner([each]) for each in ops), num_layers, weights, repeats=weights is None)]


def _erasing(
    at: Context,
    probability: float,
    min_area: float,
    max_area: float,
    log_aspect_ratio: Any,
    min_count: int,
    max_count: int,
    num_splits: int,
    mode: str,
    rand_color: bool,
    per_pixel: bool,
    device: Any,
) -> Parts:
    require(at.values.floats and str(device) == "cpu")
    ratio = ends([round(math.exp(each), 15) for each in log_aspect_ratio])
    value: Any = "noise" if per_pixel else "any colour" if rand_color else (0, 0, 0)
    counts = tuple(range(min_count, max_count + 1))
    require(counts)
    return [Erase(probability, ends((min_area, max_area)), ratio, value, counts=counts)]


TRANSLATORS: dict[str, Translator] = {
    "timm.data.transforms.RandomResizedCropAndInterpolation": random_resized_crop,
    "timm.data.transforms.ResizeKeepRatio": _keep_ratio,
    "timm.data.transforms.CenterCropOrPad": centre_crop,
    "timm.data.transforms.RandomCropOrPad": random_crop,
    "timm.data.transforms.TrimBorder": lambda at, border_size: [Pad((-size_of(border_size)[0],) * 4)],
    "timm.data.transforms.MaybeToTensor": to_tensor,
    "timm.data.transforms.MaybePILToTensor": to_bytes_tensor,
    "timm.data.random_erasing.RandomErasing": _erasing,
    f"{_POLICIES}.AugmentOp": _operation,
    f"{_POLICIES}.RandAugment": _rand_augment,
    f"{_POLICIES}.AutoAugment": lambda at, policy: [Choose(tuple(map(at.inner, policy)))],
}
