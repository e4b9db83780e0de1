"""What an engine is asked to deliver, and which share of an epoch is its rank's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from feedbench.loading.pixels.normalising import value_table
from feedbench.loading.pixels.views import View

Transform = Callable[[torch.Tensor], Any]
VIEW_KEYS = tuple(field.name for field in fields(View))


@dataclass(frozen=True)
class Normalising:
    """ToTensor and Normalize, and then a cast."""

    dtype: torch.dtype
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)


@dataclass(frozen=True)
class Settings:
    batch_size: int
    workers: int
    pipeline: str = "train"
    size: int = 224
    interpolation: str = "auto"
    transform: str | Transform | None = None
    scale: tuple[float, float] = View.scale
    ratio: tuple[float, float] = View.ratio
    flip: float = View.flip
    crop_pct: float = View.crop_pct
    """`View` explains the fields from `pipeline` to this one."""
    views: Sequence[Mapping[str, Any]] = ()
    """Each overrides some of those fields."""
    normalising: Normalising | None = None
    """For an engine that renders. The others deliver bytes."""
    pinned: bool = False
    """An engine that keeps buffers for its batches takes page-locked ones."""
    shuffle: bool = True
    weights: np.ndarray | None = None
    """The chance of each position at each draw."""
    seed: int = 0
    drop_last: bool = False
    pad: bool = True
    rank: int = 0
    world_size: int = 1
    start_method: str | None = None
    order: str = "random"
    os_cache: bool = True
    """This and `order` are FFCV's."""

    @property
    def full_views(self) -> tuple[View, ...]:
        shared = {key: getattr(self, key) for key in VIEW_KEYS}
        return tuple(View(**{**shared, **own}) for own in self.views or [{}])

    @property
    def table(self) -> np.ndarray | None:
        wanted = self.normalising
        return value_table(wanted.dtype, wanted.mean, wanted.std) if wanted else None

    @property
    def dtype(self) -> torch.dtype:
        return self.normalising.dtype if self.normalising else torch.uint8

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
