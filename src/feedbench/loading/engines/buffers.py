"""Memory for batches that is used again only once the caller has let go of it."""

import weakref
from collections import deque

import numpy as np


class BufferPool:
    """Fresh memory costs a page fault for every 4 KiB, which for raw pixels rivals the resize."""

    def __init__(self, batch_size: int, size: int, spare: int) -> None:
        self._shape = (batch_size, size, size, 3)
        self._free: deque[np.ndarray] = deque(maxlen=spare)

    def take(self, count: int) -> np.ndarray:
        """Keep this very array while using its views. A tensor made from it does, and so do that tensor's views."""
        buffer = self._free.pop() if self._free else np.empty(self._shape, np.uint8)
        lease = buffer[:count]
        weakref.finalize(lease, self._free.append, buffer)
        return lease

    def clear(self) -> None:
        self._free.clear()
