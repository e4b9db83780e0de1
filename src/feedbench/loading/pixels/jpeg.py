"""Decodes only the wanted part of a JPEG file, scaled in the DCT where it stays large enough.

libjpeg-turbo 3 crops while it decodes. Without that library, simplejpeg's own copy scales, but decodes the whole.
"""

import ctypes
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import simplejpeg

_NAMES = ("libturbojpeg.so.0", "libturbojpeg.0.dylib")
# From turbojpeg.h.
_DECOMPRESS, _RGB, _SUBSAMPLING, _WIDTH, _HEIGHT = 1, 0, 4, 5, 6
_BLOCK_WIDTHS = {0: 8, 1: 16, 2: 16, 3: 8, 4: 8, 5: 32, 6: 8}


class _Scale(ctypes.Structure):
    _fields_ = (("numerator", ctypes.c_int), ("denominator", ctypes.c_int))


class _Region(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("left", "top", "width", "height"))


@cache
def _library() -> Any:
    """Short calls keep the GIL, since taking it back costs more than they do. Only the decoding releases it."""
    for name in (*(f"{sys.prefix}/lib/{name}" for name in _NAMES), *_NAMES):
        with suppress(OSError, AttributeError):
            library: Any = ctypes.PyDLL(name)
            handle, pointer, size, number = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
            library.tj3Decompress8 = ctypes.CDLL(name).tj3Decompress8
            library.tj3Decompress8.argtypes = (handle, pointer, size, pointer, number, number)
            library.tj3DecompressHeader.argtypes = (handle, pointer, size)
            library.tj3Get.argtypes = (handle, number)
            library.tj3SetScalingFactor.argtypes = (handle, _Scale)
            library.tj3SetCroppingRegion.argtypes = (handle, _Region)
            library.tj3Destroy.argtypes = library.tj3GetErrorStr.argtypes = (handle,)
            library.tj3GetErrorStr.restype = ctypes.c_char_p
            # From 3.2 on, tj3Init is a macro, but the library keeps the function.
            library.tj3Init.restype = handle
            return library
    return None


def decoder_name() -> str:
    return "turbojpeg3" if _library() else "simplejpeg"


class _Decoder:
    """One thread's handle, and the memory that it decodes into."""

    def __init__(self) -> None:
        self._library = _library()
        self._handle = self._library.tj3Init(_DECOMPRESS)
        self._scratch = np.empty(0, np.uint8)

    def __del__(self) -> None:
        self._library.tj3Destroy(self._handle)

    def decode(self, content: np.ndarray, shrink: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        library, handle, source = self._library, self._handle, content.ctypes.data
        self._check(library.tj3DecompressHeader(handle, source, content.size))
        self._check(library.tj3SetScalingFactor(handle, _Scale(1, shrink)))
        if block := _BLOCK_WIDTHS.get(library.tj3Get(handle, _SUBSAMPLING)):
            start = left - left % (block // shrink)
            region = _Region(start, top, right - start, bottom - top)
            first, width, height = top, region.width, region.height
        else:
            # The library cannot crop an unusual subsampling.
            region, start, first = _Region(), 0, 0
            width, height = (-(-library.tj3Get(handle, side) // shrink) for side in (_WIDTH, _HEIGHT))
        self._check(library.tj3SetCroppingRegion(handle, region))
        if self._scratch.size < 3 * width * height:
            self._scratch = np.empty(3 * width * height, np.uint8)
            self._target = self._scratch.ctypes.data
        self._check(library.tj3Decompress8(handle, source, content.size, self._target, 0, _RGB))
        pixels = self._scratch[: 3 * width * height].reshape(height, width, 3)
        return pixels[top - first : bottom - first, left - start : right - start]

    def _check(self, result: int) -> None:
        if result:
            raise ValueError(self._library.tj3GetErrorStr(self._handle).decode(errors="replace"))


_THREAD = threading.local()


def decode_region(content: np.ndarray, left: int, top: int, width: int, height: int, least: int | None) -> np.ndarray:
    """The region's RGB pixels, at half, a quarter or an eighth of their size if both sides stay `least` or more.

    The result is valid until this thread's next call.
    """
    room = min(width, height) // least if least else 1
    shrink = 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
    edges = left // shrink, top // shrink, -(-(left + width) // shrink), -(-(top + height) // shrink)
    if _library():
        if not hasattr(_THREAD, "decoder"):
            _THREAD.decoder = _Decoder()
        pixels: np.ndarray = _THREAD.decoder.decode(content, shrink, *edges)
        return pixels
    high, wide = (-(-side // shrink) for side in simplejpeg.decode_jpeg_header(content)[:2])
    pixels = simplejpeg.decode_jpeg(content, min_height=high, min_width=wide)
    return pixels[edges[1] : edges[3], edges[0] : edges[2]]
