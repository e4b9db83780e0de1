"""Rearranges a JPEG file into tiles that can be decoded apart, without changing a pixel."""

import io
import struct

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pixels.kernel.binding import MESSAGE, Kernel, load_kernel, missing_kernel

SIGNATURE = b"feedbench\0\1"
"""It starts the APP9 segment with the index, and ends in the version of that format."""
_GROWTH = 1.1
_SCAN = 0xDA


def _mcus_across(content: bytes) -> int:
    image = Image.open(io.BytesIO(content))
    factors = [across for _, across, _, _ in image.layer]  # type: ignore[attr-defined]
    return int(-(-image.width // (8 * max(factors) if len(factors) > 1 else 8)))


def _with_restarts(kernel: Kernel, content: bytes, interval: int) -> bytes:
    target, message = np.empty(2 * len(content) + 4096, np.uint8), MESSAGE()
    length = kernel.add_restarts(content, len(content), interval, target.ctypes.data, target.size, message)
    return target[:length].tobytes()


def _with_index(content: bytes, columns: int) -> bytes:
    """For a file that libjpeg has just written, with one scan."""
    scan = 2
    while content[scan + 1] != _SCAN:
        scan += 2 + int.from_bytes(content[scan + 2 : scan + 4])
    data = np.frombuffer(content, np.uint8, offset=scan + 2 + int.from_bytes(content[scan + 2 : scan + 4]))
    escapes = np.flatnonzero(data == 0xFF)
    row_ends = escapes[data[escapes + 1] != 0][columns - 1 :: columns] + 2
    index = SIGNATURE + np.append(row_ends, -row_ends.sum() % 2**32).astype(">u4").tobytes()
    return content[:scan] + struct.pack(">HH", 0xFFE9, 2 + len(index)) + index + content[scan:]


def tiled(content: bytes) -> bytes:
    """With the narrowest tiles that keep it within 1.1 times its bytes. A file that has no such tiles is unchanged."""
    kernel = load_kernel()
    if not kernel:
        raise UserError(f"the tiled encodings cannot be written: {missing_kernel()}.")
    across = _mcus_across(content)
    for interval in (each for each in range(1, across + 1) if across % each == 0):
        made = _with_restarts(kernel, content, interval)
        made = made and _with_index(made, across // interval)
        # A file that was tiled before may have been edited since, so its old index must go.
        if made and (len(made) <= _GROWTH * len(content) or (interval == across and SIGNATURE in content)):
            return made
    return content
