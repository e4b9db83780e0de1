"""From a stored image file to the pixels of a crop at the delivered size."""

import cv2
import numpy as np
from PIL import Image

from feedbench.loading.pixels.jpeg import decode_region
from feedbench.loading.stores.protocol import raw_pixels

Box = tuple[int, int, int, int]
"""Left, top, width and height."""


def decode_crop(content: np.ndarray, form: bytes, width: int, height: int, box: Box, least: int | None) -> np.ndarray:
    """RGB pixels, which may be smaller than the box but not below `least`, and are valid until the next call."""
    left, top, wide, high = box
    if form == b"jpg":
        return decode_region(content, left, top, wide, high, least)
    if form == b"ppm":
        return raw_pixels(content, width, height)[top : top + high, left : left + wide]
    pixels = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None or pixels.shape[:2] != (height, width):
        raise ValueError(f"not a {form.decode()} file of {width} x {height} pixels")
    return cv2.cvtColor(pixels[top : top + high, left : left + wide], cv2.COLOR_BGR2RGB)


def resize_into(pixels: np.ndarray, target: np.ndarray, interpolation: str, flip: bool) -> None:
    size = target.shape[0]
    if interpolation == "auto":
        down, across = pixels.shape[0] // size or 1, pixels.shape[1] // size or 1
        if down > 1 or across > 1:
            # Bilinear sampling would skip whole pixels. Averaging by a whole factor first is quick and does not.
            high, wide = pixels.shape[0] // down, pixels.shape[1] // across
            pixels = cv2.resize(pixels[: high * down, : wide * across], (wide, high), interpolation=cv2.INTER_AREA)
        cv2.resize(pixels, (size, size), target, interpolation=cv2.INTER_LINEAR)
    else:
        target[:] = np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling[interpolation.upper()]))
    if flip:
        cv2.flip(target, 1, target)
