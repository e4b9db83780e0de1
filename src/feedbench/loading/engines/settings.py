"""What an engine is asked to deliver, and which share of an epoch is its rank's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedbench.loading.recipes.choosing import recipes_of
from feedbench.loading.recipes.recipe import Recipe
from feedbench.loading.recipes.views import RECIPE_KEYS


@dataclass(frozen=True)
class Settings:
    batch_size: int
    workers: int
    recipes: tuple[Recipe, ...] = recipes_of({})
    """One for each view. An engine that does not render delivers their bytes."""
    planar: bool = False
    """An engine that renders delivers contiguous batches, in place of ones with their channels last."""
    moved: tuple[str, ...] = ()
    """Those of the fields `mask`, `boxes` and `box_labels` that each view comes with."""
    narrow_masks: bool = False
    """They come as 16 bits in an int16, for their way to a device, and not as int64."""
    pinned: bool = False
    """An engine that keeps buffers for its batches takes page-locked ones."""
    shuffle: bool = True
    weights: np.ndarray | None = None
    """The chance of each position at each draw."""
    repeats: int = 1
    """Each sample that is drawn comes this often, in an epoch of the usual length."""
    sampled: bool = False
    """Each `Share` comes from a sampler, with batches of any size."""
    seed: int = 0
    drop_last: bool = False
    pad: bool = True
    rank: int = 0
    world_size: int = 1
    start_method: str | None = None
    order: str = "random"
    os_cache: bool = True
    """This and `order` are FFCV's."""

    @classmethod
    def from_options(cls, batch_size: int, workers: int, options: Mapping[str, Any]) -> "Settings":
        """From the config's keys: those that describe the views, and fields of this class."""
        others = {key: value for key, value in options.items() if key not in RECIPE_KEYS}
        return cls(batch_size, workers, recipes_of(options), **others)

    @property
    def draws_freely(self) -> bool:
        """An epoch is not simply each sample once."""
        return self.weights is not None or self.repeats > 1 or self.sampled

    def own_run(self, total: int) -> range:
        """This rank's places in an order. Those beyond its end are padding, and repeat its start."""
        if self.drop_last:
            share = total // self.world_size // self.batch_size * self.batch_size
        elif self.pad:
            share = -(-total // self.world_size)
        else:
            share, longer = divmod(total, self.world_size)
            return range(*(rank * share + min(rank, longer) for rank in (self.rank, self.rank + 1)))
        return range(self.rank * share, (self.rank + 1) * share)

    def share(self, total: int) -> int:
        """How many samples this rank gets."""
        return len(self.own_run(total))

    def batched(self, draws: np.ndarray) -> list[np.ndarray]:
        return [draws[start : start + self.batch_size] for start in range(0, len(draws), self.batch_size)]
