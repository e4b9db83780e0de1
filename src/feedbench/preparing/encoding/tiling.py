"""Rearranges a JPEG file without loss: upright, or into tiles that can be decoded apart."""

import struct

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.pictures.formats import open_image
from feedbench.loading.pictures.jpeg_damage import segments_of
from feedbench.loading.pixels.kernel.binding import load_kernel, missing_kernel

SIGNATURE = b"feedbench\0\1"
"""It starts the APP9 segment with the index, and ends in the version of that format."""
GROWTH = 1.1


def _mcus_across(content: bytes) -> int:
    image = open_image(content)
    factors = [across for _, across, _, _ in image.layer]  # type: ignore[attr-defined]
    return int(-(-image.width // (8 * max(factors) if len(factors) > 1 else 8)))


def rewritten(content: bytes, orientation: int = 1, interval: int = 0) -> bytes:
    """The same coefficients in a clean file without metadata, turned upright. Empty where that cannot be done."""
    if not (kernel := load_kernel()):
        return b""
    target = np.empty(2 * len(content) + 4096, np.uint8)
    length = kernel.rewrite_jpeg(content, len(content), interval, orientation, target.ctypes.data, target.size)
    return target[:length].tobytes()


def _with_index(content: bytes, columns: int) -> bytes:
    """For a file that libjpeg has just written, with one scan."""
    (*header, scan), coded = segments_of(content)
    data = np.frombuffer(coded, np.uint8)
    escapes = np.flatnonzero(data == 0xFF)
    row_ends = escapes[data[escapes + 1] != 0][columns - 1 :: columns] + 2
    index = SIGNATURE + np.append(row_ends, -row_ends.sum() % 2**32).astype(">u4").tobytes()
    return b"".join([content[:2], *header, struct.pack(">HH", 0xFFE9, 2 + len(index)), index, scan, coded])


def tiled(content: bytes, most_bytes: float | None = None) -> bytes:
    """With the narrowest tiles that keep it within `most_bytes`, or 1.1 times its own. If none do, it is unchanged."""
    if not load_kernel():
        raise UserError(f"the tiled encodings cannot be written: {missing_kernel()}.")
    across, most_bytes = _mcus_across(content), most_bytes or GROWTH * len(content)
    for interval in (each for each in range(1, across + 1) if across % each == 0):
        made = rewritten(content, interval=interval)
        made = made and _with_index(made, across // interval)
        # A file that was tiled before may have been edited since, so its old index must go.
        if made and (len(made) <= most_bytes or (interval == across and SIGNATURE in content)):
            return made
    return content
