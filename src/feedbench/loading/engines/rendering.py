"""Makes a batch's views from any samples: the work that the `threads` and `torch` engines and the Datasets share."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate

from feedbench.errors import UserError
from feedbench.loading.engines.buffers import as_pixels
from feedbench.loading.engines.filling import Canvases, Filler, Plan
from feedbench.loading.pixels.normalising import look_up
from feedbench.loading.pixels.operations import Output
from feedbench.loading.recipes.draws import Draws, sample_keys
from feedbench.loading.recipes.finishing import as_sample, dtype_of, output_of, single_output
from feedbench.loading.recipes.geometry import TooSmallError
from feedbench.loading.recipes.python_steps import PythonSteps, same_bytes
from feedbench.loading.recipes.recipe import Recipe
from feedbench.loading.recipes.steps import Size
from feedbench.loading.samples.protocol import Samples

# A batch of whole photographs would take gigabytes.
_MOST_HELD_PIXELS = 2**24

Targets = Sequence[np.ndarray | None]
"""For each view an array of its `Renderer.outputs`, or None where it has none."""
Take = Callable[[int, tuple[int, ...], torch.dtype], torch.Tensor]
"""Gives memory of this shape and type for this view."""


def _plain_memory(view: int, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype)


def with_results(images: list[Any], results: list[Any]) -> list[Any]:
    return [result if own is None else own for own, result in zip(images, results, strict=True)]


class Renderer(Filler):
    def __init__(
        self, samples: Samples, recipes: Sequence[Recipe], seed: int, mapped: bool = False, planar: bool = False
    ) -> None:
        super().__init__(samples, mapped)
        self.recipes, self.seed, self.planar = recipes, seed, planar
        self.fixed_outputs = [self._output(recipe, recipe.size) for recipe in recipes]
        """Of each view, if it is known before the pictures are."""
        self._python = PythonSteps(recipes)
        self._in_python = any(recipe.python for recipe in recipes)

    def plan(self, draws: np.ndarray, epoch: int) -> Plan:
        cycles, positions = np.divmod(draws, len(self.samples))
        pictures = self.samples.pictures(positions, self.mapped)
        keys = sample_keys(self.seed, epoch, self.samples.indices[positions] + (cycles << 32))
        with self._cropping(positions):
            views = enumerate(self.recipes)
            drawn = [recipe.rows(Draws.for_view(keys, view), pictures.rows[:, 1:3]) for view, recipe in views]
        return Plan(positions, pictures, keys, *zip(*drawn, strict=True))

    def _output(self, recipe: Recipe, size: Size | None) -> Output | None:
        return output_of(recipe.values, size, self.planar) if recipe.values and size else None

    def _sizes(self, plan: Plan) -> Iterator[Size | None]:
        for recipe, sides in zip(self.recipes, plan.sides, strict=True):
            yield recipe.size or ((int(sides[0, 1]), int(sides[0, 0])) if (sides == sides[0]).all() else None)

    def outputs(self, plan: Plan) -> list[Output | None]:
        """Of each view of this batch. None if Python decides it, or if the samples differ in size."""
        if all(self.fixed_outputs):
            return self.fixed_outputs
        return list(map(self._output, self.recipes, self._sizes(plan)))

    def allocate(self, plan: Plan, take: Take = _plain_memory) -> tuple[list[Any], Targets]:
        """For each view a batch of shape (batch, channels, height, width), and the same memory to render into."""
        images: list[Any] = [None] * len(self.recipes)
        targets: list[np.ndarray | None] = [None] * len(self.recipes)
        for view, (recipe, output) in enumerate(zip(self.recipes, self.outputs(plan), strict=True)):
            if output and recipe.values:
                memory = take(view, output.shape(len(plan)), dtype_of(recipe.values))
                images[view], targets[view] = memory if self.planar else memory.permute(0, 3, 1, 2), as_pixels(memory)
        return images, targets

    def batch(self, plan: Plan, contents: Iterable[np.ndarray] | None = None, take: Take = _plain_memory) -> list[Any]:
        """Each view of these samples, as one tensor or else as a stock DataLoader would collate it."""
        images, targets = self.allocate(plan, take)
        return with_results(images, self.render(targets, plan, contents))

    def canvases(self, targets: Targets, plan: Plan) -> Canvases | None:
        """None if the samples must be made one by one."""
        made = Canvases([], [])
        for recipe, size, fixed, target in zip(
            self.recipes, self._sizes(plan), self.fixed_outputs, targets, strict=True
        ):
            if size is None:
                return None
            if target is None or recipe.python:
                if not recipe.size and len(plan) > max(1, _MOST_HELD_PIXELS / size[0] / size[1]):
                    return None
                output = single_output(recipe.kernel_values, size)
                target = np.empty(output.shape(len(plan)), output.dtype)
            else:
                output = fixed or output_of(recipe.kernel_values, size, self.planar)
            made.outputs.append(output)
            made.arrays.append(target)
        return made

    def render(self, targets: Targets, plan: Plan, contents: Iterable[np.ndarray] | None = None) -> list[Any]:
        """Fills the targets. For each view that has none, it gives the batch that a stock DataLoader would."""
        return self._collated(self._made(targets, plan, contents), plan)

    def items(self, plan: Plan) -> list[list[Any]]:
        """For each view and sample, what the stock transform returns."""
        return self._made([None] * len(self.recipes), plan, None)

    def finish(self, targets: Targets, plan: Plan, canvases: Canvases) -> list[Any]:
        """The rest of `render`, once the canvases are filled."""
        if not self._in_python:
            return [None] * len(targets)
        with self._running():
            results = self._after_kernel(targets, plan, canvases)
        return self._collated(results, plan)

    def _running(self) -> AbstractContextManager[None]:
        return self._python.running() if self._in_python else nullcontext()

    def _made(self, targets: Targets, plan: Plan, contents: Iterable[np.ndarray] | None) -> list[list[Any]]:
        with self._running():
            if canvases := self.canvases(targets, plan):
                self.fill(canvases, plan, contents)
                return self._after_kernel(targets, plan, canvases)
            waiting, results = contents and iter(contents), [list[Any]() for _ in targets]
            for one in (slice(number, number + 1) for number in range(len(plan))):
                own, part = [None if target is None else target[one] for target in targets], plan[one]
                canvases = self.canvases(own, part)
                assert canvases
                self.fill(canvases, part, waiting)
                for result, made in zip(results, self._after_kernel(own, part, canvases), strict=True):
                    result += made
            return results

    def _after_kernel(self, targets: Targets, plan: Plan, canvases: Canvases) -> list[list[Any]]:
        results: list[list[Any]] = [[] for _ in targets]
        for view, (recipe, target, array) in enumerate(zip(self.recipes, targets, canvases.arrays, strict=True)):
            if target is array:
                continue
            with self._cropping(plan.positions):
                draws, infos = Draws.for_view(plan.keys, view), map(self.samples.picture_info, plan.positions.tolist())
                made = self._python.run(recipe, array, draws, plan.moved[view] if plan.moved else (), infos)
            if recipe.python and (values := recipe.values) and recipe.size:
                if target is not None:
                    _write(made, output_of(values, recipe.size, self.planar), target)
                    continue
                output = single_output(values, recipe.size)
                _write(made, output, written := np.empty(output.shape(len(made)), output.dtype))
                made = [as_sample(each, values) for each in written]
            results[view] = made
        return results

    def _collated(self, results: list[list[Any]], plan: Plan) -> list[Any]:
        for recipe, made, sides in zip(self.recipes, results, plan.sides, strict=True):
            if made and not recipe.python:
                other = int((sides != sides[0]).any(axis=1).argmax())
                first, second = self.samples.paths(plan.positions[[0, other]])
                raise UserError(
                    f"{self.samples.source}: the recipe gives {first} and {second} different sizes, so they cannot "
                    "share a batch; end it with a crop, or with a Resize to a height and a width."
                )
        return [collated(made) if made else None for made in results]

    @contextmanager
    def _cropping(self, positions: np.ndarray) -> Iterator[None]:
        try:
            yield
        except TooSmallError as error:
            (path,) = self.samples.paths(positions[error.row : error.row + 1])
            raise UserError(f"{self.samples.source}, {path}: {error}; resize or pad it first.") from None


def _write(results: list[Any], output: Output, target: np.ndarray) -> None:
    for result, own in zip(results, np.moveaxis(target, 1, -1) if output.planar else target, strict=True):
        pixels = same_bytes(result, (3, *output.size)).cpu().numpy().transpose(1, 2, 0)
        if output.table is None:
            own[:] = pixels
        else:
            look_up(output.table, pixels, own)


def _stackable(result: Any) -> Any:
    if isinstance(result, Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(result))).permute(2, 0, 1)
    return list(map(_stackable, result)) if type(result) in (list, tuple) else result


def collated(results: list[Any]) -> Any:
    """As by a stock DataLoader, which would however refuse PIL pictures."""
    return default_collate(_stackable(results))


def single_threaded_opencv() -> None:
    """The engine's own workers already fill the cores. OpenCV has only this one setting for the whole process."""
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)
