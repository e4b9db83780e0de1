"""Makes one view of one picture in the caller's thread. What cannot be made raises ValueError."""

import numpy as np

from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.libraries import run_row
from feedbench.loading.pixels.operations import ARGUMENTS, Filter, Op, Output, operations
from feedbench.loading.pixels.spans import spans_of


def raw_format(pixels: np.ndarray, mask: bool = False) -> int:
    """The kernel's number for these: RGB or grey bytes, or a mask's values of 8 or 16 bits."""
    if pixels.ndim == 2 and (pixels.dtype == np.uint8 or (mask and pixels.dtype == "<u2")):
        return binding.RAW_GREY if pixels.itemsize == 1 else binding.RAW_GREY16
    if mask or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        expected = "a mask of uint8 or uint16" if mask else "RGB or grey bytes"
        raise ValueError(f"expected {expected}, not {pixels.dtype} of shape {pixels.shape}")
    return binding.RAW


def render_pixels(pixels: np.ndarray, row: np.ndarray, output: Output, target: np.ndarray | None = None) -> np.ndarray:
    """One view of an upright picture or mask, with any channels last. It goes through the kernel if there is one."""
    form, (height, width) = raw_format(pixels, output.mask is not None), pixels.shape[:2]
    target = np.empty(output.shape(1)[1:], output.dtype) if target is None else target
    if kernel := binding.load_kernel():
        spans, sample = spans_of([np.ascontiguousarray(pixels)]), np.array([[form, width, height, 1]])
        kernel.run_job(
            job := make_job(spans, sample, [np.ascontiguousarray(row).reshape(1, -1)], [output], [target[None]])
        )
        if job.message:
            raise ValueError(job.message.decode())
    else:
        run_row(pixels, row.ravel(), output, target)
    return target


def allowed_shrink(row: np.ndarray, orientation: int = 1) -> int:
    """By how much the JPEG decoder may shrink. Its filter is a box, so the last factor of 1.5 is left to the resize."""
    given = dict(zip(ARGUMENTS[Op.PLACE], next(operations(row))[1], strict=True))
    # A shrunken picture's last row and column lie partly outside it, so one that is then turned would move a little.
    exact = orientation > 1 or given["exact"] or given["filter"] in (Filter.NEAREST, Filter.TORCH_NEAREST)
    room = 1 if exact else min(given["width"] / given["to_width"], given["height"] / given["to_height"]) / 1.5
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
