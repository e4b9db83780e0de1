"""Brings batches to where the model is."""

import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import torch

from feedbench.loading.engines.settings import Normalising

T = TypeVar("T")
_Step = Callable[[torch.Tensor], torch.Tensor]


def _each(item: Any, step: _Step) -> Any:
    """Applies the step to the tensors in tuples and dicts. A list holds a value per sample, and stays as it is."""
    if isinstance(item, torch.Tensor):
        return step(item)
    if isinstance(item, dict):
        return {name: _each(value, step) for name, value in item.items()}
    if isinstance(item, tuple):
        return getattr(item, "_make", tuple)(_each(value, step) for value in item)
    return item


def _first(item: Any, step: _Step) -> Any:
    """Applies the step to a batch's pictures, which come first."""
    return getattr(item, "_make", tuple)((_each(item[0], step), *item[1:]))


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """From torch's own pool, which uses a block again only once the copies that were queued from it have run."""
    if not tensor.numel() or not tensor.is_cpu or tensor.is_pinned():
        return tensor
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def can_pin() -> bool:
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is ignored, since there is no CUDA device", stacklevel=3)
    return torch.cuda.is_available()


class Delivery:
    """For batches that are tuples with their uint8 pictures first. Those travel as bytes, and are normalised there."""

    def __init__(self, device: torch.device, normalising: Normalising | None = None, pin: bool = False) -> None:
        self._device, self._normalising, self._pin = device, normalising, pin
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        """torch keeps the GPU's freed memory for the stream that took it, so all epochs use the same."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_streams": {}}

    def __call__(self, batches: Iterator[T]) -> Generator[T, None, None]:
        if self._device.type == "cuda":
            yield from self._through_side_stream(batches)
            return
        normalise = self._normaliser(self._device)
        for batch in batches:
            moved = _first(_each(batch, lambda tensor: tensor.to(self._device)), normalise)
            yield _each(moved, _pinned) if self._pin else moved

    def _normaliser(self, device: torch.device) -> _Step:
        if (wanted := self._normalising) is None:
            return lambda images: images
        exact = torch.promote_types(wanted.dtype, torch.float32)
        mean, std = (torch.tensor(each, dtype=exact, device=device).view(3, 1, 1) for each in (wanted.mean, wanted.std))
        return lambda images: images.to(exact).div_(255).sub_(mean).div_(std).to(wanted.dtype)

    def _through_side_stream(self, batches: Iterator[T]) -> Generator[T, None, None]:
        """Each batch is copied while the model works on the one before."""
        index = torch.cuda.current_device() if self._device.index is None else self._device.index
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
                    moved = _each(pinned, lambda tensor: tensor.to(device, non_blocking=True))
                return side.record_event(), moved

        def adopt(tensor: torch.Tensor) -> torch.Tensor:
            tensor.record_stream(torch.cuda.current_stream(device))
            return tensor

        upcoming = start_copy()
        while upcoming:
            (copied, batch), upcoming = upcoming, start_copy()
            torch.cuda.current_stream(device).wait_event(copied)
            yield _first(_each(batch, adopt), normalise)
