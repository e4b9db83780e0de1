"""From a recipe's bytes to the tensors that it delivers: in the kernel's output, or afterwards on a device."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedbench.loading.pixels.normalising import erase, value_table
from feedbench.loading.pixels.operations import Output
from feedbench.loading.recipes.recipe import Recipe, Values
from feedbench.loading.recipes.steps import Size

Finish = Callable[[Any, np.ndarray | None], Any]


def dtype_of(values: Values) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, values.dtype)
    return dtype


@lru_cache(64)
def _table(values: Values) -> np.ndarray:
    count = values.channels
    return value_table(dtype_of(values), values.mean[:count], values.std[:count], count)


def output_of(values: Values, size: Size, planar: bool) -> Output:
    return Output(size, values.channels, _table(values) if values.floats else None, planar)


def single_output(values: Values, size: Size) -> Output:
    """For samples that are handed over one by one. Their tensors are contiguous, as ToTensor's are."""
    return output_of(values, size, planar=values.form != "pil")


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Without a copy. bfloat16 comes as int16."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


def as_sample(array: np.ndarray, values: Values) -> Any:
    """One of a `single_output`, as the type that the stock transform has at this step."""
    if values.form == "pil":
        return Image.fromarray(array[..., 0].copy() if values.channels == 1 else array)
    if values.form == "image":
        return import_module("torchvision.tv_tensors").Image(as_tensor(array))
    return as_tensor(array)


def finisher(recipe: Recipe, device: torch.device) -> Finish:
    """Normalises and erases a batch of `recipe.as_bytes()` on the device, given its rows."""
    if (values := recipe.values) is None or not values.floats:
        return lambda images, rows: images
    dtype, erases = dtype_of(values), recipe.erases
    exact = torch.promote_types(dtype, torch.float32)
    mean, std = (
        torch.tensor(each[: values.channels], dtype=exact, device=device).view(-1, 1, 1)
        for each in (values.mean, values.std)
    )

    def finish(images: torch.Tensor, rows: np.ndarray | None) -> torch.Tensor:
        images = images.to(exact).div_(255).sub_(mean).div_(std).to(dtype)
        if not erases:
            return images
        assert rows is not None
        return erase(images, rows)

    return finish
