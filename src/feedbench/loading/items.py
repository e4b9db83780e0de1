"""Makes single samples for a Dataset, which knows neither an epoch nor a seed."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.loading.engines.moving import Mover
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.fields import Fields
from feedbench.loading.recipes.choosing import Views
from feedbench.loading.recipes.draws import Draws, sample_keys
from feedbench.loading.recipes.geometry import TooSmallError
from feedbench.loading.recipes.recipe import Recipe
from feedbench.loading.recipes.with_targets import as_tv_tensors
from feedbench.loading.samples.protocol import Samples

_CALLS = count()
_MOST_ATTEMPTS = 5


def _is_random(recipe: Recipe) -> bool:
    try:
        rows, _ = recipe.rows(Draws.for_view(sample_keys(0, 0, np.arange(256)), 0), np.tile([4096, 3072], (256, 1)))
    except TooSmallError:
        return True
    return bool(recipe.python or (rows != rows[0]).any())


class ItemMaker:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._made: tuple[Views, Renderer, bool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": None}

    def items(self, views: Views, positions: np.ndarray, labels: Iterable[Any], fields: Fields | None) -> list[Any]:
        samples = self._samples
        if self._made is None or self._made[0] != views:
            self._made = views, Renderer(samples, views.recipes, 0, mapped=True), any(map(_is_random, views.recipes))
        _, renderer, random = self._made
        # As a stock transform does, it follows torch's seed, and leaves the generator alone unless it draws.
        epoch = int(torch.randint(2**62, ())) if random else (torch.initial_seed() + next(_CALLS)) % 2**62
        draws = positions + len(samples) * np.arange(len(positions))
        mover = Mover(samples, views.recipes, fields.moving if fields else ())
        for _ in range(_MOST_ATTEMPTS):
            samples.check_one(int(positions[0]))
            try:
                mover.fill(plan := mover.started(renderer.plan(draws, epoch)))
                made = renderer.items(plan)
            except UserError:
                if not samples.changed(positions):
                    raise
            else:
                if not samples.changed(positions):
                    break
            samples.close()
        else:
            raise UserError(f"{samples.source}: its files keep changing, or the disk fails to read them.")
        columns = [list(map(list, zip(*made, strict=True))) if views.as_list else made[0], labels]
        if fields:
            whole = np.zeros((len(positions), 5))
            whole[:, 2:4] = plan.pictures.rows[:, 1:3]
            values = fields.of(positions, np.zeros(len(positions), bool), whole)
            for name in fields.moving:
                values[name] = [[] for _ in positions]
            for pictures, moved in zip(made, plan.moved, strict=False):
                for row, own in enumerate(map(as_tv_tensors, moved, pictures)):
                    for name in fields.moving:
                        values[name][row] = [*values[name][row], own[name]] if views.as_list else own[name]
            columns.append([{name: each[row] for name, each in values.items()} for row in range(len(positions))])
        return list(zip(*columns, strict=True))
