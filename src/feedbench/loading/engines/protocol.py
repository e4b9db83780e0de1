"""What every engine takes and delivers."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.settings import Settings
from feedbench.loading.recipes.geometry import crop_boxes

__all__ = [
    "Batch",
    "Batches",
    "Engine",
    "OrderedEngine",
    "Settings",
    "UnsupportedError",
    "as_batch",
]


class UnsupportedError(UserError):
    """This engine cannot run these settings, and trying again will not help."""


class Batch(NamedTuple):
    images: torch.Tensor
    """The first view, of shape (batch, channels, height, width) unless Python has the last word. It is never
    overwritten."""
    labels: torch.Tensor
    indices: torch.Tensor
    """In the manifest."""
    other_views: tuple[torch.Tensor, ...] = ()
    places: np.ndarray | None = None
    """In the draws of the `Share`."""
    rows: Sequence[np.ndarray] | None = None
    """For each view, the operations that made each sample, if the engine tells its crops."""
    moved: tuple[dict[str, Any], ...] = ()
    """For each view, the fields of `Settings.moved`, from `Mover.collated`."""

    @property
    def boxes(self) -> np.ndarray | None:
        return None if self.rows is None else crop_boxes(self.rows)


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
    views: Sequence[Any],
    labels: np.ndarray,
    indices: np.ndarray,
    places: np.ndarray,
    rows: Sequence[np.ndarray] | None = None,
    moved: tuple[dict[str, Any], ...] = (),
) -> Batch:
    return Batch(views[0], torch.from_numpy(labels), torch.from_numpy(indices), tuple(views[1:]), places, rows, moved)
