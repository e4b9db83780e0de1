"""What every engine takes and delivers."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.settings import Settings, Transform

__all__ = [
    "Batch",
    "Batches",
    "Engine",
    "OrderedEngine",
    "Settings",
    "UnsupportedError",
    "as_batch",
    "transformed",
]


class UnsupportedError(UserError):
    """This engine cannot run these settings, and trying again will not help."""


class Batch(NamedTuple):
    images: torch.Tensor
    """RGB of the first view, of shape (batch, 3, height, width). It is never overwritten."""
    labels: torch.Tensor
    indices: torch.Tensor
    """In the manifest."""
    other_views: tuple[torch.Tensor, ...] = ()
    places: np.ndarray | None = None
    """In the draws of the `Share`."""
    boxes: np.ndarray | None = None
    """For each sample and view, a row of `crop_boxes`, if the engine tells its crops."""


Batches = Generator[Batch, None, None]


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


class OrderedEngine(Engine):
    """Delivers what its `Ordering` lays out, from which come ranks, padding, weights and resuming."""

    def __init__(self, ordering: Ordering, settings: Settings) -> None:
        super().__init__(ordering.count, settings)
        self.ordering = ordering

    @abstractmethod
    def deliver(self, share: Share) -> Batches:
        """The batches of `Ordering.waiting`, each with its `places`."""

    def epoch(self, number: int, cycles: int = 1) -> Batches:
        return self.deliver(self.ordering.share(self.settings, number, cycles))


def as_batch(
    views: Sequence[torch.Tensor],
    labels: np.ndarray,
    indices: np.ndarray,
    places: np.ndarray,
    boxes: np.ndarray | None = None,
) -> Batch:
    """From pixels of shape (batch, height, width, 3), without a copy."""
    images = [pixels.permute(0, 3, 1, 2) for pixels in views]
    return Batch(images[0], torch.from_numpy(labels), torch.from_numpy(indices), tuple(images[1:]), places, boxes)


def transformed(transform: Transform, image: torch.Tensor) -> torch.Tensor:
    try:
        result = transform(image)
    except StopIteration as error:  # Any loop above would take it for the end of the epoch.
        raise UserError("the transform raised StopIteration; an iterator in it has run out.") from error
    if not isinstance(result, torch.Tensor) or result.dtype != torch.uint8 or result.shape != image.shape:
        got = f"{result.dtype} of shape {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise UserError(
            f"the transform returned {got}; it must return a uint8 tensor of shape {tuple(image.shape)}. Give "
            "open_loader dtype, mean and std to normalise, or use open_dataset for any other pipeline."
        )
    return result
