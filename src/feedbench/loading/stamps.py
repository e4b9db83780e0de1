"""What the file system says of many files at once."""

import errno
import os
import stat
from collections.abc import Sequence

import numpy as np

_STAT = np.dtype([(name, np.int64) for name in ("error", "size", "modified_ns", "changed_ns", "inode")])


def _stat(file: bytes) -> tuple[int, ...]:
    try:
        found = os.stat(file)  # noqa: PTH116 (a Path for each file takes longer than the call)
    except OSError as error:
        return error.errno or errno.EIO, 0, 0, 0, 0
    error_number = 0 if stat.S_ISREG(found.st_mode) else errno.EINVAL
    return error_number, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def stat_files(files: Sequence[bytes]) -> np.ndarray:
    """A row for each. `error` is an errno, also for what is no regular file."""
    return np.array(list(map(_stat, files)), _STAT)
