"""Memory for batches that is used again only once the caller has let go of it."""

import math
import weakref
from collections import deque

import numpy as np
import torch


class BufferPool:
    """Fresh memory costs a page fault for every 4 KiB, which for raw pixels rivals the resize."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, spare: int, pinned: bool = False) -> None:
        self._shape, self._dtype, self._pinned = shape, dtype, pinned
        self._free: deque[np.ndarray] = deque(maxlen=spare)

    def _new(self) -> np.ndarray:
        if not self._pinned:
            return np.empty(self._shape, self._dtype)
        memory = torch.empty(math.prod(self._shape) * self._dtype.itemsize, dtype=torch.uint8, pin_memory=True)
        return memory.numpy().view(self._dtype).reshape(self._shape)

    def take(self, count: int) -> np.ndarray:
        """It returns to the pool when it, its views and the tensors made from them are all dropped."""
        buffer = self._free.pop() if self._free else self._new()
        # NumPy lets a view refer straight to the memory's owner, but does not look through a memoryview.
        lease = np.frombuffer(buffer[:count].data, self._dtype)
        weakref.finalize(lease, self._free.append, buffer)
        return lease.reshape(count, *self._shape[1:])

    def clear(self) -> None:
        self._free.clear()
