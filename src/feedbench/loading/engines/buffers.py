"""Memory for batches that is used again only once nothing can read it."""

import math
import weakref
from collections import deque

import numpy as np
import torch


def as_pixels(images: torch.Tensor) -> np.ndarray:
    """The same memory. NumPy has no bfloat16, so that comes as int16."""
    return (images.view(torch.int16) if images.dtype == torch.bfloat16 else images).numpy()


class BufferPool:
    """Fresh memory costs a page fault for every 4 KiB, which for raw pixels rivals the resize."""

    def __init__(self, spare: int, pinned: bool = False) -> None:
        self._pinned, self._free = pinned, deque[torch.Tensor](maxlen=spare)

    def take(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """It returns to the pool when it, its views and the arrays made from them are all dropped."""
        if self._pinned:
            # A copy to the GPU may read it after Python has dropped it. Only torch's own pool waits for that.
            return torch.empty(shape, dtype=dtype, pin_memory=True)
        size, buffer = math.prod(shape) * dtype.itemsize, self._free.pop() if self._free else None
        if buffer is None or len(buffer) < size:
            buffer = torch.empty(size, dtype=torch.uint8)
        lease = buffer.numpy()[:size]
        weakref.finalize(lease, self._free.append, buffer)
        return torch.from_numpy(lease).view(dtype).view(shape)

    def clear(self) -> None:
        self._free.clear()
