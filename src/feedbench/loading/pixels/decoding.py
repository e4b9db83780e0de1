"""Decodes a whole stored picture through libraries: for PNG, WebP and BMP, and where there is no kernel.

They are imported late, since reading a plain folder must work without them.
"""

import numpy as np

from feedbench.loading.pixels.yuv import YUV, yuv_pixels
from feedbench.loading.stores.protocol import RAW, raw_pixels


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turned as this EXIF orientation says."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    across, down = (-1 if orientation in mirrored else 1 for mirrored in ((2, 3, 6, 7), (3, 4, 7, 8)))
    return np.ascontiguousarray(pixels[::down, ::across])


def _decode_jpeg(content: np.ndarray, width: int, height: int, shrunk: bool) -> np.ndarray:
    import simplejpeg

    pixels: np.ndarray = simplejpeg.decode_jpeg(
        content, **({"min_width": width, "min_height": height} if shrunk else {})
    )
    return pixels


def _decode_other(content: np.ndarray) -> np.ndarray | None:
    import cv2

    try:
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
    return pixels if pixels is None else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def decode_picture(
    content: np.ndarray, form: bytes, width: int, height: int, shrink: int = 1, orientation: int = 1
) -> np.ndarray:
    """The RGB pixels of a picture of this upright size. Only a JPEG file can be shrunk, by 2, 4 or 8."""
    if orientation > 1:
        sides = (height, width) if orientation >= 5 else (width, height)
        return upright(decode_picture(content, form, *sides, shrink), orientation)
    if form == RAW.encode():
        return raw_pixels(content, width, height)
    if form == YUV.encode():
        return yuv_pixels(content, width, height)
    if form == b"jpg":
        width, height = -(-width // shrink), -(-height // shrink)
    pixels = _decode_jpeg(content, width, height, shrink > 1) if form == b"jpg" else _decode_other(content)
    if pixels is None or pixels.shape[:2] != (height, width):
        raise ValueError(f"not a {form.decode()} file of {width} x {height} pixels")
    return pixels
