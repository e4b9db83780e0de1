"""What every engine takes and delivers, and the order of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.loading.pixels.views import View
from feedbench.plugins import load_function

Transform = Callable[[torch.Tensor], Any]


class UnsupportedError(UserError):
    """This engine cannot run these settings, and trying again will not help."""


class Batch(NamedTuple):
    images: torch.Tensor
    """uint8 RGB, of shape (batch, 3, size, size). It is never overwritten."""
    labels: torch.Tensor
    indices: torch.Tensor
    """In the manifest."""


Batches = Generator[Batch, None, None]


@dataclass(frozen=True)
class Settings:
    batch_size: int
    workers: int
    pipeline: str = "train"
    """train, eval or resize; or square, the largest centred one, by which verification knows a random crop's source."""
    size: int = 224
    interpolation: str = "auto"
    transform: str | Transform | None = None
    shuffle: bool = True
    seed: int = 0
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1
    start_method: str | None = None
    order: str = "random"
    os_cache: bool = True
    """This and `order` are FFCV's."""

    @property
    def views(self) -> tuple[View, ...]:
        size = (self.size, self.size)
        return (View(size, self.pipeline, interpolation=self.interpolation, transform=self.transform),)

    def user_transform(self) -> Transform | None:
        return load_function(self.transform) if isinstance(self.transform, str) else self.transform

    def share(self, total: int) -> int:
        """How many samples each rank gets."""
        if self.drop_last:
            return total // self.world_size // self.batch_size * self.batch_size
        return -(-total // self.world_size)

    def own_part(self, order: np.ndarray) -> np.ndarray:
        """This rank's run of an order. The last ranks repeat samples from its start to get as many as the others."""
        share = self.share(len(order))
        return order.take(np.arange(self.rank * share, (self.rank + 1) * share), mode="wrap")

    def draws(self, count: int, epoch: int, cycles: int) -> np.ndarray:
        """This rank's samples in order, each as `cycle * count + position`. A cycle goes once through the data."""
        order = np.arange(cycles * count).reshape(cycles, count)
        if self.shuffle:
            order = np.random.default_rng([self.seed, epoch]).permuted(order, axis=1)
        return self.own_part(order.reshape(-1))

    def batched(self, draws: np.ndarray) -> list[np.ndarray]:
        return [draws[start : start + self.batch_size] for start in range(0, len(draws), self.batch_size)]


class Engine(ABC):
    def __init__(self, count: int, settings: Settings) -> None:
        self.count = count
        self.settings = settings

    def __len__(self) -> int:
        return -(-self.settings.share(self.count) // self.settings.batch_size)

    @property
    @abstractmethod
    def in_flight(self) -> int:
        """The most batches that it prepares ahead."""

    @abstractmethod
    def files(self) -> list[Path]:
        """All that it reads."""

    @abstractmethod
    def start(self) -> None:
        """Starts the workers, and leaves no file open."""

    @abstractmethod
    def epoch(self, number: int, cycles: int = 1) -> Batches:
        """Passes over the data `cycles` times without a break."""

    @abstractmethod
    def stop(self) -> None:
        """Ends the workers and closes the files. The engine can start again."""


def as_batch(pixels: np.ndarray | torch.Tensor, labels: np.ndarray, indices: np.ndarray) -> Batch:
    """From pixels of shape (batch, size, size, 3), without a copy."""
    return Batch(torch.as_tensor(pixels).permute(0, 3, 1, 2), torch.from_numpy(labels), torch.from_numpy(indices))


def transformed(transform: Transform, image: torch.Tensor) -> torch.Tensor:
    result = transform(image)
    if not isinstance(result, torch.Tensor) or result.dtype != torch.uint8 or result.shape != image.shape:
        got = f"{result.dtype} of shape {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise UserError(
            f"the transform returned {got}; it must return a uint8 tensor of shape {tuple(image.shape)}. "
            "Convert to float and normalise on the accelerator."
        )
    return result
