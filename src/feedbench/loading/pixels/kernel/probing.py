"""What many files are, found by the kernel's threads, without Python's lock."""

import numpy as np

from feedbench.loading.pixels.kernel.binding import load_kernel, missing_kernel
from feedbench.loading.pixels.spans import Spans

PROBE = np.dtype(
    [
        *((name, np.int64) for name in ("size", "modified_ns", "changed_ns")),
        ("inode", np.uint64),
        *((name, np.int32) for name in ("error", "format", "width", "height", "orientation")),
    ],
    align=True,
)
"""`error` is an errno, or 0. `format` is the kernel's number for it, or -1 for a file that Python must decode. Only
with a format are there a `width` and a `height`, which are upright, and an EXIF `orientation`."""
# Python sees a Ctrl-C between calls.
_AT_ONCE = 16384


def probe_files(paths: Spans, headers: bool = True, threads: int = 32) -> np.ndarray:
    """A PROBE for each. With `headers`, the system is also asked to fetch each file; without, none is opened."""
    kernel = load_kernel()
    if not kernel or not np.all(paths.files):
        raise ValueError(missing_kernel() or "these spans are not paths")
    addresses = np.ascontiguousarray(paths.addresses, np.int64)
    found = np.zeros(len(addresses), PROBE)
    for start in range(0, len(found), _AT_ONCE):
        part = found[start : start + _AT_ONCE]
        kernel.probe_files(addresses[start:].ctypes.data, len(part), headers, threads, part.ctypes.data)
    return found
