"""Loads the kernel, and mirrors the structures of kernel.h and decoder.h. It imports neither NumPy nor torch."""

import ctypes
import io
import os
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_ulong, c_void_p
from functools import cache
from typing import Any

from feedbench.loading.pixels.kernel.build import library_path

MESSAGE = c_char * 200
RAW, YUV, JPEG, PNG, RAW_GREY, RAW_GREY16, MASK = range(7)


class View(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("target", "rows", "table", "noise")),
        *((name, c_int) for name in ("row_length", "height", "width", "channels", "item_bytes")),
        *((name, c_int) for name in ("bfloat", "planar", "mask")),
    )


class Job(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("locations", "samples")),
        ("views", POINTER(View)),
        *((name, c_int) for name in ("count", "view_count", "portable")),
        *((name, c_int) for name in ("taken", "finished", "failed")),
        ("decode_s", c_double),
        ("next", c_void_p),
        ("message", MESSAGE),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("content", c_char_p),
        ("length", c_size_t),
        *((name, c_int) for name in ("width", "height", "left", "top", "right", "bottom", "shrink")),
        *((name, c_bool) for name in ("as_planes", "portable", "thorough")),
        ("slot", c_void_p),
        ("slot_bytes", c_size_t),
    )


class Kernel:
    """Short calls keep the GIL, since taking it back costs more than they do."""

    def __init__(self, path: str) -> None:
        def bound(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
            function = library[name]
            function.restype, function.argtypes = result, arguments
            return function

        long, short, job = ctypes.CDLL(path), ctypes.PyDLL(path), POINTER(Job)
        self.attach_libjpeg = bound(short, "attach_libjpeg", c_int, c_char_p)
        self.rewrite_jpeg = bound(long, "rewrite_jpeg", c_size_t, c_char_p, c_size_t, c_int, c_int, c_void_p, c_ulong)
        self.attach_zlib = bound(short, "attach_zlib", None, c_char_p)
        self.decode_region = bound(long, "decode_region", c_int64, POINTER(Request), c_bool, c_void_p, c_size_t)
        self.probe_files = bound(long, "probe_files", None, c_void_p, c_int64, c_bool, c_int, c_void_p)
        self.run_job = bound(long, "run_job", None, job)
        self.open_pool = bound(short, "open_pool", c_void_p, c_int)
        self.close_pool = bound(long, "close_pool", None, c_void_p)
        self.free_pool = bound(short, "free_pool", None, c_void_p)
        self.submit_job = bound(short, "submit_job", None, c_void_p, job)
        self.poll_job = bound(short, "await_job", c_bool, c_void_p, job, c_int)
        self.await_job = bound(long, "await_job", c_bool, c_void_p, job, c_int)


def region_samples(kernel: Kernel, request: Request, by_libjpeg: bool) -> bytes | None:
    """What one of the two JPEG decoders makes of a region, plane after plane; or None if it does not take the file."""
    target = ctypes.create_string_buffer(3 * (request.right - request.left + 8) * (request.bottom - request.top + 8))
    count = kernel.decode_region(request, by_libjpeg, target, len(target))
    return None if count < 0 else ctypes.string_at(target, count)


def _decoders_agree(kernel: Kernel) -> bool:
    """libjpeg.h mirrors libjpeg's structures from no header, so a known picture must show that they still fit."""
    from PIL import Image

    Image.frombytes("RGB", (40, 40), bytes(range(200)) * 24).save(file := io.BytesIO(), "JPEG")
    content = file.getvalue()
    for shrink, as_planes in ((1, False), (1, True), (2, True)):
        request = Request(content, len(content), 40, 40, 3, 19, 37, 40, shrink, as_planes)
        if not (ours := region_samples(kernel, request, False)) or ours != region_samples(kernel, request, True):
            return False
    return True


@cache
def _loaded() -> Kernel | str:
    if not library_path().exists():
        return "the pixel kernel is not built; install a C compiler, then run: feedbench install kernel"
    # Pillow's libjpeg-turbo is always there, and is the very decoder that torchvision's pipelines use.
    from PIL import _imaging

    try:
        kernel = Kernel(str(library_path()))
    except OSError as error:
        return f"the pixel kernel does not load ({error}); delete that file, then run: feedbench install kernel"
    if not kernel.attach_libjpeg(os.fsencode(_imaging.__file__)):
        return "the pixel kernel needs a Pillow with libjpeg-turbo; install Pillow from PyPI or conda-forge"
    if not _decoders_agree(kernel):
        return "the pixel kernel and this Pillow's libjpeg decode a picture differently; install Pillow from PyPI"
    kernel.attach_zlib(os.fsencode(_imaging.__file__))
    return kernel


def load_kernel() -> Kernel | None:
    """FEEDBENCH_KERNEL=off does without it."""
    found = None if os.environ.get("FEEDBENCH_KERNEL") == "off" else _loaded()
    return found if isinstance(found, Kernel) else None


def missing_kernel() -> str:
    """Why there is no kernel and how to get it, or nothing if there is one."""
    if os.environ.get("FEEDBENCH_KERNEL") == "off":
        return "the pixel kernel is turned off; unset FEEDBENCH_KERNEL"
    return found if isinstance(found := _loaded(), str) else ""


def portable() -> bool:
    """FEEDBENCH_KERNEL=portable does without AVX2."""
    return os.environ.get("FEEDBENCH_KERNEL") == "portable"
