"""Reads ranges of files: through memory maps that hold no file descriptor, or with a call for each."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

FAULTS = ctypes.c_long.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_long)))
"""Goes up when a map is replaced by zeros, since its file was cut short. Maps from before may then be wrong.

Forked workers share it with the process that delivers their batches.
"""

# Python's own mmap keeps a descriptor open for each map.
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_LIBC.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_LIBC.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class _Memory:
    """For `np.asarray`. The array and its views keep this alive."""

    def __init__(self, address: int, size: int, writable: bool) -> None:
        self.__array_interface__ = {"data": (address, not writable), "shape": (size,), "typestr": "|u1", "version": 3}


def map_file(path: Path, advice: int = mmap.MADV_NORMAL, writable: bool = False) -> np.ndarray:
    """The map closes when the last view of it is dropped."""
    with path.open("r+b" if writable else "rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = _LIBC.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE * writable, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    _LIBC.madvise(address, size, advice)
    memory = _Memory(address, size, writable)
    weakref.finalize(memory, _LIBC.munmap, address, size).atexit = False  # Workers may still be reading at the exit.
    return np.asarray(memory)


def map_ranges(path: Path, starts: np.ndarray, stops: np.ndarray, uncached: bool) -> np.ndarray:
    """The whole file, which must hold these ranges."""
    # The system's own read-ahead fetches the neighbours too. In a small sample they are all wanted soon, which
    # flatters it; in a dataset larger than memory they are evicted unread.
    whole = map_file(path, mmap.MADV_RANDOM if uncached else mmap.MADV_NORMAL)
    if not ((starts >= 0) & (starts <= stops) & (stops <= len(whole))).all():
        raise ValueError("its table of offsets points outside the file")
    return whole


@contextmanager
def reading_ranges(
    path: Path, starts: np.ndarray, stops: np.ndarray, uncached: bool
) -> Iterator[Callable[[int], np.ndarray]]:
    """For Python, and so for a DataLoader's workers, in which a map of a file that is cut short ends the process."""
    with path.open("rb", buffering=0) as file:
        if uncached and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)

        def read(position: int) -> np.ndarray:
            start, size = int(starts[position]), int(stops[position] - starts[position])
            if len(content := os.pread(file.fileno(), size, start)) != size:
                raise ValueError("its table of offsets points outside the file")
            return np.frombuffer(content, np.uint8)

        yield read
