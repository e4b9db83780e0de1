"""Hands masks and boxes to the steps that stay in Python, as torchvision's own pipelines do."""

import inspect
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pixels.boxes import move_boxes
from feedbench.loading.pixels.operations import canvas_size, mask_output
from feedbench.loading.pixels.render import render_pixels
from feedbench.loading.recipes.functions import Albumentations, Chain, name_of
from feedbench.loading.recipes.recipe import Recipe, Transform

Moved = dict[str, Any]
"""One sample's `mask`, or its `boxes` and `box_labels`, or all three, as plain tensors."""
_THEIRS = {"mask": "masks", "boxes": "boxes", "box_labels": "labels"}


def _size_of(picture: Any) -> tuple[int, ...]:
    return picture.size[::-1] if isinstance(picture, Image.Image) else tuple(picture.shape[-2:])


def as_tv_tensors(moved: Moved, picture: Any) -> Moved:
    """Where torchvision is installed. Only its transforms could tell them from plain tensors."""
    try:
        tv_tensors = import_module("torchvision.tv_tensors")
    except ModuleNotFoundError:
        return dict(moved)
    kinds = {
        "mask": tv_tensors.Mask,
        "boxes": lambda boxes: tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=_size_of(picture)),
    }
    return {name: kinds[name](value) if name in kinds else value for name, value in moved.items()}


@lru_cache(256)
def _takes_two(function: Any, bound: bool) -> bool:
    try:
        inspect.signature(function).bind(*[None] * (2 + bound))
    except (TypeError, ValueError):
        return False
    return True


def _takes_targets(step: Any) -> bool:
    if inspect.isroutine(step) or hasattr(step, "func"):
        return _takes_two(step, False)
    return _takes_two(type(step).forward if isinstance(step, torch.nn.Module) else type(step).__call__, True)


def refuse_blind(functions: Sequence[Transform]) -> None:
    for step in functions:
        inner = getattr(step, "transforms", None)
        if not _takes_targets(step) or isinstance(step, Albumentations):
            raise UserError(
                f"the step {name_of(step)} runs in Python and takes only a picture, so masks and boxes cannot follow "
                "it. Use torchvision.transforms.v2, or a step that takes and returns (picture, target). If it moves no "
                "pixel, that is: lambda picture, target: (step(picture), target)"
            )
        refuse_blind(inner if isinstance(inner, list | tuple) else ())


def refuse_blind_steps(recipes: Sequence[Recipe]) -> None:
    """Nothing tells whether a step that takes only a picture moves its pixels, and so leaves the targets behind."""
    for stage in (stage for recipe in recipes for stage in recipe.stages()):
        refuse_blind(stage.python.functions if stage.python else ())


def as_target(moved: Moved, picture: Any) -> Any:
    """A mask alone is the target itself, and else that is a dict."""
    given = as_tv_tensors(moved, picture)
    return given["mask"] if moved.keys() == {"mask"} else {_THEIRS[name]: value for name, value in given.items()}


def call(chain: Transform, picture: Any, moved: Moved) -> Any:
    """Gives the new picture, and changes `moved`."""
    assert isinstance(chain, Chain)
    target, alone = as_target(moved, picture), moved.keys() == {"mask"}
    for step in chain.functions:
        result = step(picture, target)  # type: ignore[call-arg]
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UserError(f"the step {name_of(step)} must return the picture and its target, as it was given them.")
        picture, target = result
    for name in moved:
        value = torch.as_tensor(target if alone else target[_THEIRS[name]]).as_subclass(torch.Tensor)
        moved[name] = value.to(torch.float32 if name == "boxes" else torch.int64)
    if "mask" in moved and not isinstance(picture, np.ndarray) and moved["mask"].shape != _size_of(picture):
        raise UserError(f"after the step {name_of(chain.functions[-1])}, a mask and its picture differ in size.")
    if "boxes" in moved:
        if len(moved["boxes"]) != len(moved["box_labels"]):
            raise UserError(f"after the step {name_of(chain.functions[-1])}, boxes and labels differ in number.")
        _keep(moved, moved["boxes"], (moved["boxes"][:, 2:] - moved["boxes"][:, :2] >= 1).all(dim=1))
    return picture


def _keep(moved: Moved, boxes: torch.Tensor, kept: torch.Tensor) -> None:
    moved["boxes"], moved["box_labels"] = boxes[kept], moved["box_labels"][kept]


def follow(row: np.ndarray, moved: Moved) -> None:
    """Changes `moved` as this row changes its picture."""
    if "mask" in moved:
        if not 0 <= moved["mask"].min() <= moved["mask"].max() <= 65535:
            raise UserError("a step in Python gave a mask values outside 0 to 65,535; put that step last.")
        values = moved["mask"].numpy().astype(np.uint16)
        moved["mask"] = torch.from_numpy(render_pixels(values, row, mask_output(canvas_size(row), np.int64)))
    if "boxes" in moved:
        boxes, kept = move_boxes(row[None], moved["boxes"].numpy(), np.zeros(len(moved["boxes"]), int))
        _keep(moved, torch.from_numpy(boxes).float(), torch.from_numpy(kept))
