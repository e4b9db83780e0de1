"""Runs the steps that stay in Python, and hands their results back to the kernel for the known steps after them."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pixels.render import render_pixels
from feedbench.loading.recipes.draws import Draws
from feedbench.loading.recipes.finishing import as_sample, single_output
from feedbench.loading.recipes.functions import Chain
from feedbench.loading.recipes.generators import Generator, borrowed, find_generators
from feedbench.loading.recipes.geometry import TooSmallError
from feedbench.loading.recipes.reading import TYPES, full_name
from feedbench.loading.recipes.recipe import Recipe, Transform, Values
from feedbench.loading.recipes.with_targets import Moved, call, follow


def same_bytes(result: Any, shape: tuple[int, ...]) -> torch.Tensor:
    """Checks what `transform=` promises."""
    if not isinstance(result, torch.Tensor) or result.dtype != torch.uint8 or result.shape != shape:
        got = f"{result.dtype} of shape {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise UserError(
            f"the transform returned {got}; it must return a uint8 tensor of shape {tuple(shape)}. Give "
            "open_loader dtype, mean and std to normalise, or give your whole pipeline as recipe."
        )
    return result


def _pixels(result: Any, values: Values) -> np.ndarray | None:
    """If it is of the type for which the next steps were translated."""
    if values.form == "pil":
        usual = isinstance(result, Image.Image) and result.mode == ("RGB" if values.channels == 3 else "L")
        return np.asarray(result) if usual and min(result.size) else None
    if full_name(type(result)) != TYPES[values.form] or result.dtype != torch.uint8 or not result.is_cpu:
        return None
    pixels = result.numpy()
    if pixels.ndim != 3 or len(pixels) != values.channels or not pixels.size:
        return None
    return np.asarray(pixels[0] if values.channels == 1 else pixels.transpose(1, 2, 0))


class PythonSteps:
    """Of some recipes. Each sample's draws are its own, in whichever process and order it is made."""

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        stages = [stage for recipe in recipes for stage in recipe.stages()]
        self._functions = [each for stage in stages if stage.python for each in stage.python.functions]
        self._generators: list[Generator] = []
        self._searches: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_generators": [], "_searches": []}

    def running(self) -> AbstractContextManager[None]:
        """Must surround `run`."""
        # Twice in each process, since a step may make its generator when it is first called.
        if self._searches.count(os.getpid()) < 2:
            self._generators = find_generators(self._functions)
            self._searches.append(os.getpid())
        return borrowed(self._generators)

    def _each(self, function: Transform, pictures: Sequence[Any], draws: Draws, moved: Sequence[Moved]) -> list[Any]:
        results, seeds = [], (draws.bits(len(self._generators)) >> np.uint64(32)).tolist()
        for number, (picture, own) in enumerate(zip(pictures, seeds, strict=True)):
            for generator, seed in zip(self._generators, own, strict=True):
                generator.seed(seed)
            try:
                results.append(call(function, picture, moved[number]) if moved else function(picture))
            except StopIteration as error:  # Any loop above would take it for the end of the epoch.
                raise UserError("the transform raised StopIteration; an iterator in it has run out.") from error
        return results

    def run(
        self,
        recipe: Recipe,
        arrays: Sequence[np.ndarray] | np.ndarray,
        draws: Draws,
        moved: Sequence[Moved] = (),
        infos: Iterable[dict[Any, Any]] = (),
    ) -> list[Any]:
        """What the recipe makes of what the kernel gave for it, as a `single_output`. It changes `moved` alike."""
        results, python = [as_sample(each, recipe.kernel_values) for each in arrays], recipe.python
        if python is None:
            return results
        for picture, info in zip(results, infos if python.takes.form == "pil" else (), strict=False):
            picture.info = info  # From which exif_transpose, for one, reads the rotation.
        results, rest = self._each(Chain(python.functions), results, draws.of("Python"), moved), python.rest
        if rest is None:
            return results
        pixels, draws = [_pixels(each, python.takes) for each in results], draws.of("after Python")
        known = {number: each for number, each in enumerate(pixels) if each is not None}
        if others := [number for number in range(len(results)) if number not in known]:
            theirs = moved and [moved[number] for number in others]
            made = self._each(rest.stock(), [results[number] for number in others], draws[np.array(others)], theirs)
            for number, result in zip(others, made, strict=True):
                results[number] = result
        if known:
            own, sides = draws[np.array([*known])], np.array([each.shape[1::-1] for each in known.values()])
            try:
                rows, sides = rest.rows(own, sides)
            except TooSmallError as error:
                raise TooSmallError([*known][error.row], str(error)) from None
            rendered = [
                render_pixels(each, row, single_output(rest.kernel_values, (height, width)))
                for each, row, (width, height) in zip(known.values(), rows, sides.tolist(), strict=True)
            ]
            theirs = moved and [moved[number] for number in known]
            for row, each in zip(rows, theirs, strict=False):
                follow(row, each)
            for number, result in zip(known, self.run(rest, rendered, own, theirs), strict=True):
                results[number] = result
        return results
