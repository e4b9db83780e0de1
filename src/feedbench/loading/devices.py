"""Brings batches to where the model is."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from feedbench.loading.recipes.finishing import finisher
from feedbench.loading.recipes.recipe import Recipe

T = TypeVar("T")
_Step = Callable[[torch.Tensor], torch.Tensor]


class BatchViews(NamedTuple):
    images: tuple[Any, ...]
    rows: Sequence[np.ndarray] | None = None
    """For each view, the operations that made it, of which erasing may still be to do."""


def _each(item: Any, step: _Step, in_views: bool = False) -> Any:
    """Applies the step to the tensors in tuples and dicts. A field's list holds a value per sample, and stays."""
    if isinstance(item, torch.Tensor):
        return step(item)
    if isinstance(item, BatchViews):
        return item._replace(images=_each(item.images, step, in_views=True))
    if isinstance(item, dict):
        return {name: _each(value, step, in_views) for name, value in item.items()}
    if isinstance(item, tuple) or (in_views and isinstance(item, list)):
        return getattr(item, "_make", type(item))(_each(value, step, in_views) for value in item)
    return item


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """From torch's own pool, which uses a block again only once the copies that were queued from it have run."""
    if not tensor.numel() or not tensor.is_cpu or tensor.is_pinned():
        return tensor
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def moved(labels: Any, device: torch.device | None, pin: bool) -> Any:
    """What is small enough to follow its batch at once."""
    labels = _each(labels, _pinned, in_views=True) if pin else labels
    return labels if device is None else _each(labels, lambda each: each.to(device, non_blocking=pin), in_views=True)


def can_pin() -> bool:
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is ignored, since there is no CUDA device", stacklevel=4)
    return torch.cuda.is_available()


class Delivery:
    """For tuples. With `recipes`, each starts with `BatchViews` of bytes, which are normalised on the device."""

    def __init__(self, device: torch.device, recipes: Sequence[Recipe] = (), pin: bool = False) -> None:
        self.device, self._recipes, self._pin = device, recipes, pin
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        """torch keeps the GPU's freed memory for the stream that took it, so all epochs use the same."""

    def with_recipes(self, recipes: Sequence[Recipe]) -> "Delivery":
        other = Delivery(self.device, recipes, self._pin)
        other._streams = self._streams
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_streams": {}}

    def __call__(self, batches: Iterator[T]) -> Generator[T, None, None]:
        if self.device.type == "cuda":
            yield from self._through_side_stream(batches)
            return
        normalise = self._normaliser(self.device)
        for batch in batches:
            there = normalise(_each(batch, lambda tensor: tensor.to(self.device)))
            yield _each(there, _pinned) if self._pin else there

    def _normaliser(self, device: torch.device) -> Callable[[Any], Any]:
        finishers = [finisher(recipe, device) for recipe in self._recipes]

        def normalise(batch: Any) -> Any:
            (images, rows), *others = batch
            views = zip(finishers, images, rows or [None] * len(images), strict=True)
            return BatchViews(tuple(finish(own, drawn) for finish, own, drawn in views)), *others

        return normalise if finishers else lambda batch: batch

    def _through_side_stream(self, batches: Iterator[T]) -> Generator[T, None, None]:
        """Each batch is copied while the model works on the one before."""
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        device = torch.device("cuda", index)
        if device not in self._streams:
            self._streams[device] = torch.cuda.Stream(device)
        side, normalise = self._streams[device], self._normaliser(device)

        def start_copy() -> tuple[Any, T] | None:
            with torch.cuda.device(device):  # Pinning memory would otherwise start CUDA on GPU 0 in every rank.
                if (batch := next(batches, None)) is None:
                    return None
                pinned = _each(batch, _pinned)
                side.synchronize()  # Copies that fell behind would hold ever more pinned memory.
                with torch.cuda.stream(side):
                    there = _each(pinned, lambda tensor: tensor.to(device, non_blocking=True))
                return side.record_event(), there

        def adopt(tensor: torch.Tensor) -> torch.Tensor:
            tensor.record_stream(torch.cuda.current_stream(device))
            return tensor

        upcoming = start_copy()
        while upcoming:
            (copied, batch), upcoming = upcoming, start_copy()
            torch.cuda.current_stream(device).wait_event(copied)
            yield normalise(_each(batch, adopt))
