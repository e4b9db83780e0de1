"""A user's steps as plain functions of a picture."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from feedbench.loading.recipes.recipe import Transform


@dataclass(frozen=True)
class Chain:
    functions: tuple[Transform, ...]

    def __call__(self, picture: Any) -> Any:
        for function in self.functions:
            picture = function(picture)
        return picture


@dataclass(frozen=True)
class Albumentations:
    """Gives a pipeline the array and the keyword that it expects. Bytes come back as the type that they were."""

    pipeline: Any

    def __call__(self, picture: Any) -> Any:
        torch = sys.modules["torch"]
        is_tensor = isinstance(picture, torch.Tensor)
        made = self.pipeline(image=np.array(picture.permute(1, 2, 0).numpy() if is_tensor else picture))["image"]
        if isinstance(made, np.ndarray) and is_tensor:
            return torch.from_numpy(np.atleast_3d(made).copy()).permute(2, 0, 1)
        if isinstance(made, np.ndarray) and isinstance(picture, Image.Image) and made.dtype == np.uint8:
            return Image.fromarray(made[..., 0] if made.shape[2:] == (1,) else made)
        return made


def as_function(step: Any) -> Transform:
    by_keyword = callable(step) and getattr(type(step).__call__, "__module__", "").startswith("albumentations.")
    function: Transform = Albumentations(step) if by_keyword else step
    return function


def name_of(step: Any) -> str:
    if isinstance(step, Albumentations):
        return f"albumentations.{name_of(step.pipeline)}"
    named = getattr(step, "func", step)  # Of a partial.
    return str(getattr(named, "__name__", type(named).__name__))
