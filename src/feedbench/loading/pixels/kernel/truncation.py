"""Keeps the process alive when a file that it has mapped is cut short. truncation.c says how."""

import ctypes
from collections.abc import Iterable

from feedbench.loading.pixels.kernel.binding import load_kernel
from feedbench.loading.pixels.kernel.build import library_path

_covered: set[bytes] = set()


def survive_truncation(paths: Iterable[bytes], faults: ctypes.c_long) -> None:
    """Maps of the files whose real paths start with these then read as zeros, and `faults` goes up."""
    if not load_kernel():
        return
    cover, new = ctypes.PyDLL(str(library_path())).survive_truncation, set(paths) - _covered
    _covered.update(new)
    for path in new:
        cover(path.replace(b"\n", rb"\012"), ctypes.byref(faults))
    cover(None, ctypes.byref(faults))
