"""Checks the arguments of `open_loader`, and brings them into the form that engines take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError, nearest
from feedbench.loading.engines.settings import VIEW_KEYS, Normalising, Settings
from feedbench.loading.pixels.views import PIPELINES

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_views(shared: Mapping[str, Any], views: Any) -> list[dict[str, Any]]:
    """At least one, each with the shared keys that it does not override."""
    if not isinstance(views, list | tuple) or not all(isinstance(view, Mapping) for view in views):
        raise ValueError(f"views must be a list of dicts, such as [{{'size': 224}}, {{'size': 96}}], not {views!r}")
    merged = [{**shared, **view} for view in views or [{}]]
    for view in merged:
        for key in view.keys() - VIEW_KEYS:
            raise ValueError(f'a view has no key "{key}"; {nearest(str(key), VIEW_KEYS)}')
        if view["pipeline"] not in PIPELINES:
            raise ValueError(f'unknown pipeline "{view["pipeline"]}"; {nearest(str(view["pipeline"]), PIPELINES)}')
        for side in view["size"] if isinstance(view["size"], list | tuple) else [view["size"]]:
            whole("size", side, 1)
    try:
        _ = Settings(1, 0, views=merged).full_views
    except UserError as error:
        raise ValueError(str(error)) from None
    return merged


def chances(weights: Any, labels: np.ndarray) -> np.ndarray:
    if isinstance(weights, str):
        if weights != "balanced":
            raise ValueError(f'weights must be "balanced" or a number for each sample, not "{weights}"')
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights = 1 / counts[classes]
    values = np.asarray(weights.cpu().double().numpy() if torch.is_tensor(weights) else weights, np.float64)
    if values.shape != labels.shape:
        raise ValueError(f"weights has the shape {values.shape}, and the split has {len(labels):,} samples")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite and not negative, and one at least must be above 0")
    values = values / values.max()
    return np.asarray(values / values.sum())


def _per_channel(name: str, given: Sequence[float] | float | None, default: float) -> tuple[float, ...]:
    values = torch.as_tensor(default if given is None else given, dtype=torch.float64).reshape(-1)
    if len(values) not in (1, 3) or not values.isfinite().all():
        raise ValueError(f"{name} must be one number, or one for each of red, green and blue, not {given!r}")
    # FFCV's are in 0 to 255, and would silently give a nearly constant picture.
    if values.abs().max() > 2:
        raise ValueError(f"{name} is for values from 0 to 1, as in torchvision; divide {given!r} by 255")
    return tuple(values.expand(3).tolist())


def normalising(
    dtype: torch.dtype | None, mean: Sequence[float] | float | None, std: Sequence[float] | float | None
) -> Normalising | None:
    if mean is None and std is None and dtype in (None, torch.uint8):
        return None
    if dtype not in (None, *_FLOATS):
        raise ValueError(f"dtype must be {', '.join(map(str, _FLOATS))} or, without mean and std, torch.uint8")
    wanted = Normalising(dtype or torch.float32, _per_channel("mean", mean, 0), _per_channel("std", std, 1))
    if min(wanted.std) <= 0:
        raise ValueError(f"std must be above 0, not {std!r}")
    return wanted
