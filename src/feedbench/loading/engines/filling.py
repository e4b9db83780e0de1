"""Reads, decodes and runs the rows of a run of samples: in the kernel if there is one, and else through Pillow."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.libraries import run_row
from feedbench.loading.pixels.operations import Output
from feedbench.loading.pixels.render import allowed_shrink
from feedbench.loading.pixels.spans import concatenate, spans_of
from feedbench.loading.recipes.geometry import crop_boxes
from feedbench.loading.samples.protocol import FOREIGN, DoubtfulPictureError, Pictures, Samples

# Samples that pass through Python are held decoded, so only a few at a time.
_HELD_AT_ONCE = 8
_DECODED_BY_KERNEL = (binding.JPEG, binding.PNG)


@dataclass(frozen=True)
class Plan:
    """What to make of a run of samples."""

    positions: np.ndarray
    pictures: Pictures
    keys: np.ndarray
    """From which each sample's draws follow."""
    rows: tuple[np.ndarray, ...]
    """For each view, the kernel's operations for each sample."""
    sides: tuple[np.ndarray, ...]
    """For each view, the width and height that these make."""
    moved: tuple[list[dict[str, Any]], ...] = ()
    """From `Mover.started`: for each view and sample, its mask and its boxes. Steps in Python change them in place."""
    masks: tuple[Any, ...] = ()
    """For each view, the memory of those masks as one tensor, or None if they differ in size."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def boxes(self) -> np.ndarray:
        return crop_boxes(self.rows)

    def __getitem__(self, part: slice) -> "Plan":
        rows, sides = (tuple(view[part] for view in views) for views in (self.rows, self.sides))
        moved = tuple(view[part] for view in self.moved)
        masks = tuple(None if view is None else view[part] for view in self.masks)
        return Plan(self.positions[part], self.pictures[part], self.keys[part], rows, sides, moved, masks)


class Canvases(NamedTuple):
    """What the kernel fills: for each view its target, or an array from which Python goes on."""

    outputs: list[Output]
    arrays: list[np.ndarray]

    def part(self, own: slice) -> "Canvases":
        return Canvases(self.outputs, [array[own] for array in self.arrays])


@cache
def _say_once(reason: str) -> None:
    logging.getLogger("feedbench").warning("feedbench: loading is slower than it could be, because %s", reason)


class Filler:
    def __init__(self, samples: Samples, mapped: bool) -> None:
        self.samples, self.mapped = samples, mapped
        self.decode_s = 0.0
        """The time that decoding has taken in `fill`. It is exact only while one thread calls that."""
        if reason := binding.missing_kernel():
            _say_once(reason)

    def read(self, plan: Plan) -> Iterator[np.ndarray]:
        return self.samples.read(plan.positions, self.mapped)

    def job(self, canvases: Canvases, plan: Plan) -> binding.Job:
        assert plan.pictures.spans
        return make_job(plan.pictures.spans, plan.pictures.rows, plan.rows, *canvases)

    def check(self, job: binding.Job, canvases: Canvases, plan: Plan) -> None:
        """Raises what stopped the job, or finishes it where Python's decoder may take what the kernel does not."""
        if not job.message:
            return
        error = self.samples.unreadable(int(plan.positions[job.failed]), job.message.decode(errors="replace"))
        if not isinstance(error, DoubtfulPictureError) or plan.pictures.rows[job.failed, 0] not in _DECODED_BY_KERNEL:
            raise error
        for row in range(job.failed, len(plan)):
            one = plan[row : row + 1]
            if row == job.failed:
                one = replace(one, pictures=Pictures(one.pictures.rows.copy(), None))
                one.pictures.rows[0, 0] = FOREIGN
            self.fill(canvases.part(slice(row, row + 1)), one)

    def fill(self, canvases: Canvases, plan: Plan, contents: Iterable[np.ndarray] | None = None) -> None:
        """The kernel's part of the work, in this thread."""
        kernel = binding.load_kernel()
        if kernel and contents is None and plan.pictures.native:
            self._by_kernel(kernel, canvases, plan)
            return
        if not kernel:
            self._by_libraries(canvases, plan, iter(self.read(plan) if contents is None else contents))
            return
        # What the kernel can read by itself, it does, so that one PNG file does not slow the rest of its batch.
        in_python = (plan.pictures.rows[:, 0] == FOREIGN) | (contents is not None or plan.pictures.spans is None)
        waiting = iter(self.samples.read(plan.positions[in_python], self.mapped) if contents is None else contents)
        for part in (slice(start, start + _HELD_AT_ONCE) for start in range(0, len(plan), _HELD_AT_ONCE)):
            self._by_kernel(kernel, canvases.part(part), self._held(plan[part], in_python[part], waiting))

    def _by_kernel(self, kernel: binding.Kernel, canvases: Canvases, plan: Plan) -> None:
        kernel.run_job(job := self.job(canvases, plan))
        self.check(job, canvases, plan)
        self.decode_s += job.decode_s

    def _held(self, plan: Plan, in_python: np.ndarray, waiting: Iterator[np.ndarray]) -> Plan:
        """The same plan, made native by reading those samples and decoding the foreign ones."""
        contents, samples = [], plan.pictures.rows.copy()
        for row in np.flatnonzero(in_python).tolist():
            with self._reading(plan, row):
                content = next(waiting)
                if samples[row, 0] == FOREIGN:
                    content = self._decoded(content, plan, row, 1)
                    samples[row, 0], samples[row, 3] = binding.RAW if content.ndim == 3 else binding.RAW_GREY, 1
            contents.append(np.ascontiguousarray(content))
        spans = spans_of(contents)
        if plan.pictures.spans and len(contents) < len(plan):
            order = np.where(in_python, len(plan) + in_python.cumsum() - 1, np.arange(len(plan)))
            spans = concatenate([plan.pictures.spans, spans])[order]
        return replace(plan, pictures=Pictures(samples, spans))

    def _by_libraries(self, canvases: Canvases, plan: Plan, waiting: Iterator[np.ndarray]) -> None:
        for number, rows in enumerate(zip(*plan.rows, strict=True)):
            form, _, _, orientation = plan.pictures.rows[number].tolist()
            shrink = min(allowed_shrink(row, orientation) for row in rows) if form == binding.JPEG else 1
            with self._reading(plan, number):
                pixels = self._decoded(next(waiting), plan, number, shrink)
                for row, output, array in zip(rows, *canvases, strict=True):
                    run_row(pixels, row, output, array[number], shrink)

    def _decoded(self, content: np.ndarray, plan: Plan, row: int, shrink: int) -> np.ndarray:
        started = time.perf_counter()
        pixels = self.samples.decode(int(plan.positions[row]), content, shrink)
        self.decode_s += time.perf_counter() - started
        if shrink == 1 and pixels.shape[1::-1] != tuple(plan.pictures.rows[row, 1:3]):
            raise ValueError("it has changed since its size was read")
        return pixels

    @contextmanager
    def _reading(self, plan: Plan, row: int) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # Each decoder has its own kinds.
            raise self.samples.unreadable(int(plan.positions[row]), one_line(error)) from error
