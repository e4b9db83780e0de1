"""Loads the kernel, and mirrors the structures of kernel.h. It imports neither NumPy nor torch."""

import ctypes
import os
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_int, c_size_t, c_ulong, c_void_p
from functools import cache
from typing import Any

from feedbench.loading.pixels.kernel.build import library_path

MESSAGE = c_char * 200
RAW, YUV, JPEG, TILED, RAW_GREY = range(5)


class View(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("target", "rows", "table", "noise")),
        *((name, c_int) for name in ("row_length", "height", "width", "channels", "item_bytes")),
        *((name, c_int) for name in ("bfloat", "planar", "mask")),
    )


class Job(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("addresses", "lengths", "slots", "samples")),
        ("views", POINTER(View)),
        *((name, c_int) for name in ("count", "view_count", "files", "uncached", "portable")),
        *((name, c_int) for name in ("taken", "finished", "failed")),
        ("decode_s", c_double),
        ("next", c_void_p),
        ("message", MESSAGE),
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
        self.add_restarts = bound(long, "add_restarts", c_size_t, c_char_p, c_size_t, c_int, c_void_p, c_ulong, MESSAGE)
        self.run_job = bound(long, "run_job", None, job)
        self.open_pool = bound(short, "open_pool", c_void_p, c_int)
        self.close_pool = bound(long, "close_pool", None, c_void_p)
        self.free_pool = bound(short, "free_pool", None, c_void_p)
        self.submit_job = bound(short, "submit_job", None, c_void_p, job)
        self.poll_job = bound(short, "await_job", c_bool, c_void_p, job, c_int)
        self.await_job = bound(long, "await_job", c_bool, c_void_p, job, c_int)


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
