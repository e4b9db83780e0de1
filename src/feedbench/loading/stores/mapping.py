"""Reads files through memory maps that hold no file descriptor."""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

import numpy as np

_FETCH_BYTES = 2**17

# Python's own mmap keeps a descriptor open for each map.
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_LIBC.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_LIBC.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Borrowed:
    """Read-only memory, for `np.asarray`. The array and its views keep this alive, and so the owner."""

    def __init__(self, address: int, size: int, owner: object = None) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        self._owner = owner


def map_file(path: Path, advice: int = mmap.MADV_NORMAL) -> np.ndarray:
    """The map closes when the last view of it is dropped."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    _LIBC.madvise(address, size, advice)
    memory = Borrowed(address, size)
    weakref.finalize(memory, _LIBC.munmap, address, size).atexit = False  # Workers may still be reading at the exit.
    return np.asarray(memory)


class MappedSamples:
    """Reads those ranges of a file without a copy."""

    def __init__(self, path: Path, starts: np.ndarray, stops: np.ndarray, uncached: bool) -> None:
        # The kernel's own read-ahead fetches the neighbours too. In a small sample they are all wanted soon, which
        # flatters it; in a dataset larger than memory they are evicted unread.
        self.whole = map_file(path, mmap.MADV_RANDOM if uncached else mmap.MADV_NORMAL)
        self.address, self._uncached = self.whole.ctypes.data, uncached
        self._starts, self._stops = starts, stops
        if not ((starts >= 0) & (starts <= stops) & (stops <= len(self.whole))).all():
            raise ValueError("its table of offsets points outside the file")

    def __call__(self, position: int, /) -> np.ndarray:
        start, stop = int(self._starts[position]), int(self._stops[position])
        if self._uncached:
            # One call fetches no more than the disk's read-ahead size.
            for first in range(start - start % mmap.PAGESIZE, stop, _FETCH_BYTES):
                _LIBC.madvise(self.address + first, min(_FETCH_BYTES, stop - first), mmap.MADV_WILLNEED)
        return self.whole[start:stop]
