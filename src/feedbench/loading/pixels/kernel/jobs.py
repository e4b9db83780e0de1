"""The kernel's work, as NumPy arrays."""

import ctypes
import os
import weakref
from collections.abc import Sequence

import numpy as np

from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.operations import NOISE_VALUES, TABLE_COLUMNS, Output, noise_values
from feedbench.loading.pixels.spans import Spans

_NO_BYTES = ctypes.c_char * 0


def _address(array: np.ndarray, shape: tuple[int, ...], dtype: object) -> int:
    """The kernel trusts what it is given, so this is the last check."""
    if array.shape != shape or array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"expected a contiguous {dtype} array of shape {shape}, not {array.dtype} of {array.shape}")
    # Several times as quick as array.ctypes.data.
    return ctypes.addressof(_NO_BYTES.from_buffer(array))


def _view(output: Output, rows: np.ndarray, target: np.ndarray, count: int) -> binding.View:
    table, dtype = output.table, output.dtype
    return binding.View(
        _address(target, output.shape(count), dtype),
        _address(rows, (count, rows.shape[-1]), np.float64),
        None if table is None else _address(table, (output.channels, TABLE_COLUMNS), dtype),
        None if table is None else _address(noise_values(), (NOISE_VALUES,), np.float32),
        rows.shape[-1],
        *output.size,
        output.channels,
        dtype.itemsize,
        dtype.kind == "i",
        output.planar,
        output.mask is not None,
    )


def make_job(
    spans: Spans,
    samples: np.ndarray,
    rows: Sequence[np.ndarray],
    outputs: Sequence[Output],
    targets: Sequence[np.ndarray],
) -> binding.Job:
    """`samples` has for each the kernel's number for its format, its upright width and height, and its orientation.

    The other three have an entry for each view. The job keeps all this alive.
    """
    count, locations = len(samples), spans.table()
    views = [_view(*each, count) for each in zip(outputs, rows, targets, strict=True)]
    job = binding.Job(
        _address(locations, (count, 6), np.int64),
        _address(samples, (count, 4), np.int64),
        (binding.View * len(views))(*views),
        count,
        len(views),
        binding.portable(),
    )
    job.arrays = spans, locations, samples, tuple(rows), tuple(outputs), tuple(targets)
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
