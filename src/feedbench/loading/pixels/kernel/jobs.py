"""The kernel's work, as NumPy arrays."""

import ctypes
import os
import weakref
from collections.abc import Sequence

import numpy as np

from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.spans import Spans
from feedbench.loading.pixels.views import INTERPOLATIONS, View

_NO_BYTES = ctypes.c_char * 0


def _address(array: np.ndarray, shape: tuple[int, ...], dtype: object) -> int:
    """The kernel trusts what it is given, so this is the last check."""
    if array.shape != shape or array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"expected a contiguous {dtype} array of shape {shape}, not {array.dtype} of {array.shape}")
    # Several times as quick as array.ctypes.data.
    return ctypes.addressof(_NO_BYTES.from_buffer(array))


def make_job(
    spans: Spans,
    samples: np.ndarray,
    boxes: np.ndarray,
    views: Sequence[View],
    targets: Sequence[np.ndarray],
    table: np.ndarray | None = None,
) -> binding.Job:
    """`samples` has a row of the kernel's format, the width and the height for each. The job keeps all this alive."""
    count, dtype = len(samples), np.dtype(np.uint8) if table is None else table.dtype
    described = (binding.View * len(views))()
    for number, (view, target) in enumerate(zip(views, targets, strict=True)):
        address, kind = _address(target, (count, *view.size, 3), dtype), INTERPOLATIONS.index(view.interpolation)
        described[number] = binding.View(address, *view.size, kind, view.crops_first)
    job = binding.Job(
        _address(spans.addresses, (count,), np.int64),
        _address(spans.lengths, (count,), np.int64),
        _address(samples, (count, 3), np.int64),
        _address(boxes, (count, len(views), 5), np.float64),
        described,
        None if table is None else _address(table, (3, 256), dtype),
        count,
        len(views),
        dtype.itemsize,
        spans.files,
        spans.uncached,
        binding.portable(),
    )
    job.arrays = spans, samples, boxes, targets, table
    return job


def _close(kernel: binding.Kernel, handle: int, process: int, running: dict[int, binding.Job]) -> None:
    # A forked child has the pool's memory, but not its threads.
    if os.getpid() == process:
        kernel.close_pool(handle)
    running.clear()


class Pool:
    """Threads of the kernel's own. It holds each job until that is finished, whatever becomes of the caller."""

    def __init__(self, kernel: binding.Kernel, threads: int) -> None:
        self._kernel, self._handle, self._process = kernel, kernel.open_pool(threads), os.getpid()
        if not self._handle:
            raise OSError(f"cannot start {threads} threads")
        self._running: dict[int, binding.Job] = {}
        self.close = weakref.finalize(self, _close, kernel, self._handle, self._process, self._running)

    def __del__(self) -> None:
        if self._handle:
            self.close()
            self._kernel.free_pool(self._handle)

    def _open(self) -> int:
        if not self.close.alive or os.getpid() != self._process:
            raise RuntimeError("these threads were closed, or belong to another process")
        return int(self._handle)

    def submit(self, job: binding.Job) -> None:
        self._running[id(job)] = job
        self._kernel.submit_job(self._open(), job)

    def wait(self, job: binding.Job) -> None:
        finished = self._kernel.poll_job(self._open(), job, 0)
        while not finished:
            # Python sees a Ctrl-C between these calls, even if a disk hangs.
            finished = self._kernel.await_job(self._open(), job, 1)
        self._running.pop(id(job), None)
