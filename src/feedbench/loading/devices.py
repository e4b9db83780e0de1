"""Brings batches to where the model is."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from feedbench.loading.engines.buffers import BufferPool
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


def can_pin() -> bool:
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is ignored, since there is no CUDA device", stacklevel=3)
    return torch.cuda.is_available()


class Delivery:
    """For batches that are tuples with their uint8 pictures first. Those travel as bytes, and are normalised there."""

    def __init__(self, device: torch.device, normalising: Normalising | None = None, pin: bool = False) -> None:
        self._device, self._normalising, self._pin = device, normalising, pin
        self._pools: dict[int, BufferPool] = {}

    def __call__(self, batches: Iterator[T]) -> Generator[T, None, None]:
        if self._device.type == "cuda":
            yield from self._through_side_stream(batches)
            return
        normalise = self._normaliser(self._device)
        for batch in batches:
            moved = _first(_each(batch, lambda tensor: tensor.to(self._device)), normalise)
            yield _each(moved, self._pinned) if self._pin else moved

    def _normaliser(self, device: torch.device) -> _Step:
        if (wanted := self._normalising) is None:
            return lambda images: images
        exact = torch.promote_types(wanted.dtype, torch.float32)
        mean, std = (torch.tensor(each, dtype=exact, device=device).view(3, 1, 1) for each in (wanted.mean, wanted.std))
        return lambda images: images.to(exact).div_(255).sub_(mean).div_(std).to(wanted.dtype)

    def _pinned(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.numel() or not tensor.is_cpu or tensor.is_pinned():
            return tensor
        size = 1 << (tensor.nbytes - 1).bit_length()
        if size not in self._pools:
            self._pools[size] = BufferPool((size,), np.dtype(np.uint8), 16, pinned=True)
        memory = torch.from_numpy(self._pools[size].take(tensor.nbytes)).view(tensor.dtype)
        strides = torch.empty_like(tensor, device="meta").stride()
        return memory.as_strided(tensor.shape, strides).copy_(tensor)

    def _through_side_stream(self, batches: Iterator[T]) -> Generator[T, None, None]:
        """Each batch is copied while the model works on the one before."""
        index = torch.cuda.current_device() if self._device.index is None else self._device.index
        device = torch.device("cuda", index)
        side, normalise = torch.cuda.Stream(device), self._normaliser(device)
        copying: deque[tuple[Any, T]] = deque()
        """Holding a batch keeps its pinned memory from being filled again before the copy has read it."""

        def start_copy() -> tuple[Any, T] | None:
            with torch.cuda.device(device):  # Pinning memory would otherwise start CUDA on GPU 0 in every rank.
                if (batch := next(batches, None)) is None:
                    return None
                while copying and (len(copying) > 2 or copying[0][0].query()):
                    copying[0][0].synchronize()
                    copying.popleft()
                pinned = _each(batch, self._pinned)
                with torch.cuda.stream(side):
                    moved = _each(pinned, lambda tensor: tensor.to(device, non_blocking=True))
                copying.append((side.record_event(), pinned))
                return copying[-1][0], moved

        def adopt(tensor: torch.Tensor) -> torch.Tensor:
            tensor.record_stream(torch.cuda.current_stream(device))
            return tensor

        try:
            upcoming = start_copy()
            while upcoming:
                (copied, batch), upcoming = upcoming, start_copy()
                torch.cuda.current_stream(device).wait_event(copied)
                yield _first(_each(batch, adopt), normalise)
        finally:
            side.synchronize()
