"""Evicts files from the page cache without root, and checks that they are gone."""

import ctypes
import mmap
import os
import random
import resource
from collections.abc import Iterable
from pathlib import Path

import numpy as np

# Readahead by another process may bring back a page or two.
_COLD_UP_TO = 0.02
_PROBES = 64


def resident_pages(path: Path) -> tuple[int, int]:
    """How many of the file's pages are in memory, and how many it has."""
    size = path.stat().st_size
    pages = -(-size // mmap.PAGESIZE)
    if not pages:
        return 0, 0
    flags = np.zeros(pages, np.uint8)
    with path.open("rb") as file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as mapped:
        address = np.frombuffer(mapped, np.uint8).ctypes.data
        failed = ctypes.CDLL(None).mincore(
            ctypes.c_void_p(address), ctypes.c_size_t(size), ctypes.c_void_p(flags.ctypes.data)
        )
    return pages if failed else int((flags & 1).sum()), pages


def _drop(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)  # Dirty pages cannot be dropped.
    except OSError:
        pass  # Read-only file systems refuse, and have none.
    finally:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def _comes_from_disk(path: Path, page: int) -> bool:
    """Touches the page, which is a major fault unless it is in memory, and then drops it again."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        mapped.madvise(mmap.MADV_RANDOM)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
        mapped[page * mmap.PAGESIZE]
        faulted = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt > before
    _drop(path)
    return faulted


def evict(paths: Iterable[Path]) -> bool:
    """Whether the files are now cold. Close and unmap them first. False on tmpfs, and where the call is missing."""
    if not hasattr(os, "posix_fadvise"):
        return False
    resident, total, hidden = 0.0, 0, dict[Path, int]()
    for path in paths:
        _drop(path)
        still, pages = resident_pages(path)
        total += pages
        if still and path.stat().st_uid != os.geteuid() and not os.access(path, os.W_OK):
            hidden[path] = pages
        else:
            resident += still
    if hidden:
        # Linux calls every page of another user's file resident, so some of those pages are tried.
        chance = random.Random(0)
        probed = chance.choices(list(hidden), list(hidden.values()), k=_PROBES)
        warm = sum(not _comes_from_disk(path, chance.randrange(hidden[path])) for path in probed)
        resident += sum(hidden.values()) * warm / _PROBES
    return total > 0 and resident <= _COLD_UP_TO * total


def read_through(paths: Iterable[Path]) -> int:
    """Reads the files once, which warms them, and returns their bytes."""
    buffer, total = bytearray(2**22), 0
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(buffer):
                total += count
    return total
