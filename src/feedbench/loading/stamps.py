"""What the file system, and their headers, say of many files. The kernel's threads ask, where there is a kernel."""

import errno
import os
import stat
from collections.abc import Sequence

import numpy as np

from feedbench.loading.pixels.kernel.binding import load_kernel
from feedbench.loading.pixels.kernel.probing import PROBE, probe_files
from feedbench.loading.pixels.spans import spans_of_paths


def _stat(file: bytes) -> tuple[int, ...]:
    try:
        found = os.stat(file)  # noqa: PTH116 (a Path for each file takes longer than the call)
    except OSError as error:
        return 0, 0, 0, 0, error.errno or errno.EIO, -1, 0, 0, 0
    unusable = 0 if stat.S_ISREG(found.st_mode) else errno.EINVAL
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino, unusable, -1, 0, 0, 0


def stat_files(files: Sequence[bytes] | np.ndarray, threads: int = 1, headers: bool = False) -> np.ndarray:
    """A PROBE for each."""
    if load_kernel():
        return probe_files(spans_of_paths(files), headers, threads)
    return np.array(list(map(_stat, files)), PROBE)
