"""Keeps the activations of the backward pass elsewhere: in 8 bits, in host memory or on disk."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

Restore = Callable[[], torch.Tensor]
Stow = Callable[[torch.Tensor], Restore]

_LEAST_VALUES = 1024
_GROUP_VALUES = 256
_COPIES = ("ToCopyBackward", "TBackward", "TransposeBackward", "ViewBackward", "PermuteBackward", "ExpandBackward")


def _is_activation(tensor: torch.Tensor) -> bool:
    """Weights, their casts and views, and the batch stay alive anyway, so stowing them would save nothing."""
    if tensor.layout != torch.strided or not tensor.is_floating_point() or tensor.numel() < _LEAST_VALUES:
        return False
    if tensor.nbytes > tensor.untyped_storage().nbytes():
        return False  # A broadcast view would grow.
    node = tensor.grad_fn
    while node is not None and node.name().startswith(_COPIES):
        node = node.next_functions[0][0]
    return node is not None and not node.name().endswith("AccumulateGrad")


@contextmanager
def stowing(stow: Stow, exact: bool) -> Iterator[None]:
    """Around a forward pass. A tensor that two operations save is stowed once."""
    stowed = WeakIdKeyDictionary()

    def pack(tensor: torch.Tensor) -> Restore:
        plain = tensor.detach()
        # The backward pass exponentiates log-probabilities, which would blow up a rounding error.
        if not _is_activation(tensor) or (not exact and "LogSoftmax" in type(tensor.grad_fn).__name__):
            return lambda: plain
        views: dict[Any, Restore] = stowed.setdefault(tensor.untyped_storage(), {})
        key = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor._version)
        if key not in views:
            views[key] = stow(plain)
        return views[key]

    try:
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda restore: restore()):
            yield
    finally:
        stowed.clear()


def quantize(tensor: torch.Tensor) -> Restore:
    """One byte a value, with a range for each group of at least 256.

    Zero is always a border between two codes. A positive value so stays positive, and the mask of a ReLU is exact.
    """
    first = next((at for at in reversed(range(tensor.ndim)) if tensor.shape[at:].numel() >= _GROUP_VALUES), 0)
    group, dtype = tuple(range(first, tensor.ndim)), tensor.dtype
    least, most = tensor.amin(group, keepdim=True).float(), tensor.amax(group, keepdim=True).float()
    # The lower bounds keep the codes of a nearly constant group within float32's digits.
    step = torch.maximum((most - least) / 254, most.abs() * 1e-5).clamp_(min=1e-30)
    offset = (least / step).ceil_()
    codes = (tensor / step).ceil_().sub_(offset).clamp_(max=255).to(torch.uint8)
    start = (offset - 0.5) * step
    return lambda: codes.float().mul_(step).add_(start).clamp_(min=least).to(dtype)


def swap_to_host(tensor: torch.Tensor) -> Restore:
    """The copies run on the computing stream, which keeps them in order, and are not overlapped with it."""
    device = tensor.device
    host = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda).copy_(tensor, non_blocking=True)
    return lambda: host.to(device, non_blocking=True)


class HostSwap:
    """Pinned memory cannot be paged out, so too much of it would bring down the machine rather than fail."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0

    def rewind(self) -> None:
        """Before each step, which reuses the last one's blocks."""
        self._bytes = 0

    def stow(self, tensor: torch.Tensor) -> Restore:
        # torch rounds each pinned block up to a power of two.
        self._bytes += 1 << (tensor.nbytes - 1).bit_length()
        if self._bytes > self._most_bytes:
            raise MemoryError("the swapped activations do not fit into the host's memory")
        return swap_to_host(tensor)


class SwapFile:
    """An unnamed file, which the system removes however the process ends."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as this object)
        self._end = 0

    def rewind(self) -> None:
        """Before each step, which overwrites the last one's activations."""
        self._end = 0

    def stow(self, tensor: torch.Tensor) -> Restore:
        # Written in the order of its memory, so that a channels-last tensor comes back as one.
        order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
        dense = tensor.permute(order).contiguous()
        shape, dtype, start = dense.shape, dense.dtype, self._file.seek(self._end)
        self._end += self._file.write(_as_bytes(dense))

        def restore() -> torch.Tensor:
            values = torch.empty(shape, dtype=dtype)
            self._file.seek(start)
            self._file.readinto(_as_bytes(values))
            return values.permute([order.index(axis) for axis in range(len(order))])

        return restore


def _as_bytes(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
