"""Decoding and resizing through libraries: for whole pictures, for PNG, WebP and BMP, and where there is no kernel."""

import math

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from feedbench.loading.pixels.views import View
from feedbench.loading.pixels.yuv import YUV, yuv_pixels
from feedbench.loading.stores.protocol import RAW, raw_pixels


def decode_picture(content: np.ndarray, form: bytes, width: int, height: int, shrink: int = 1) -> np.ndarray:
    """The RGB pixels of any stored picture. Only a JPEG file can be shrunk, by 2, 4 or 8."""
    if form == RAW.encode():
        return raw_pixels(content, width, height)
    if form == YUV.encode():
        return yuv_pixels(content, width, height)
    if form == b"jpg":
        width, height = -(-width // shrink), -(-height // shrink)
        least = {"min_width": width, "min_height": height} if shrink > 1 else {}
        pixels: np.ndarray | None = simplejpeg.decode_jpeg(content, **least)
    else:
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        pixels = pixels if pixels is None else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if pixels is None or pixels.shape[:2] != (height, width):
        raise ValueError(f"not a {form.decode()} file of {width} x {height} pixels")
    return pixels


def allowed_shrink(view: View, box: list[float]) -> int:
    """By how much the JPEG decoder may shrink. Its filter is a box, so the last factor of 1.5 is left to the resize."""
    room = min(box[2] / view.size[1], box[3] / view.size[0]) / 1.5 if view.interpolation == "auto" else 1
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


def resize_into(pixels: np.ndarray, view: View, box: list[float], shrink: int, target: np.ndarray) -> None:
    """`box` is a row of `crop_boxes`, and `pixels` are the picture at one `shrink`th of its size."""
    left, top, wide, high = (side / shrink for side in box[:4])
    if view.crops_first:
        pixels = pixels[int(top) : math.ceil(top + high), int(left) : math.ceil(left + wide)]
        left, top = left % 1, top % 1
    height, width = view.size
    if view.interpolation == "auto" and view.crops_first and wide <= width and high <= height:
        # With nothing to antialias, OpenCV's filter is the same, and quicker.
        cv2.resize(pixels, (width, height), target)
    else:
        edges = left, top, min(left + wide, pixels.shape[1]), min(top + high, pixels.shape[0])
        kind = Image.Resampling[view.interpolation.replace("auto", "bilinear").upper()]
        target[:] = np.asarray(Image.fromarray(pixels).resize((width, height), kind, edges))
    if box[4]:
        cv2.flip(target, 1, target)
