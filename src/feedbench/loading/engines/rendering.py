"""Fills a batch from any samples: the work that the `threads` and `torch` engines share."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
import torch

from feedbench.errors import one_line
from feedbench.loading.engines.protocol import transformed
from feedbench.loading.pixels.crops import crop_boxes, placements
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.libraries import run_row
from feedbench.loading.pixels.normalising import look_up
from feedbench.loading.pixels.operations import Output
from feedbench.loading.pixels.render import allowed_shrink, render_pixels
from feedbench.loading.pixels.spans import spans_of
from feedbench.loading.pixels.views import View
from feedbench.loading.samples.protocol import FOREIGN, Pictures, Samples
from feedbench.plugins import load_function

# Samples that pass through Python are held decoded, so only a few at a time.
_HELD_AT_ONCE = 8


@dataclass(frozen=True)
class Plan:
    """What to make of a run of samples."""

    positions: np.ndarray
    boxes: np.ndarray
    """For each sample and view, a row of `crop_boxes`, in stored pixels."""
    rows: Sequence[np.ndarray]
    """For each view, the operations of each sample."""
    pictures: Pictures

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice) -> "Plan":
        return Plan(self.positions[part], self.boxes[part], [each[part] for each in self.rows], self.pictures[part])


@cache
def _say_once(reason: str) -> None:
    logging.getLogger("feedbench").warning("feedbench: loading is slower than it could be, because %s", reason)


@dataclass
class Renderer:
    samples: Samples
    views: Sequence[View]
    seed: int
    mapped: bool = False
    table: np.ndarray | None = None
    """From `value_table`, to deliver normalised values in place of bytes."""

    def __post_init__(self) -> None:
        named = (view.transform for view in self.views)
        self.transforms = [load_function(each) if isinstance(each, str) else each for each in named]
        self.dtype = np.dtype(np.uint8) if self.table is None else self.table.dtype
        if reason := binding.missing_kernel():
            _say_once(reason)

    def shapes(self, count: int) -> list[tuple[int, int, int, int]]:
        return [(count, *view.size, 3) for view in self.views]

    def outputs(self, table: np.ndarray | None) -> list[Output]:
        return [Output(view.size, table=table) for view in self.views]

    def plan(self, draws: np.ndarray, epoch: int) -> Plan:
        cycles, positions = np.divmod(draws, len(self.samples))
        pictures, names = (
            self.samples.pictures(positions, self.mapped),
            self.samples.indices[positions] + (cycles << 32),
        )
        sides = pictures.rows[:, 1], pictures.rows[:, 2]
        boxes = [crop_boxes(view, *sides, names, self.seed, epoch, number) for number, view in enumerate(self.views)]
        return Plan(positions, np.stack(boxes, axis=1), list(map(placements, self.views, boxes)), pictures)

    def read(self, plan: Plan) -> Iterator[np.ndarray]:
        return self.samples.read(plan.positions, self.mapped)

    def check(self, job: binding.Job, plan: Plan) -> None:
        if job.message:
            raise self.samples.unreadable(int(plan.positions[job.failed]), job.message.decode(errors="replace"))

    def fill(self, targets: Sequence[np.ndarray], plan: Plan, contents: Iterable[np.ndarray] | None = None) -> float:
        """Fills an array for each view, of the `shapes` and the `dtype`. Returns the seconds that decoding took."""
        kernel = binding.load_kernel()
        # A transform takes bytes, and only the kernel normalises as it goes.
        staged = self.table is not None and (any(self.transforms) or not kernel)
        made = [np.empty(target.shape, np.uint8) for target in targets] if staged else targets
        waiting, table = iter(self.read(plan) if contents is None else contents), None if staged else self.table
        if not kernel:
            decode_s = self._by_libraries(made, plan, waiting)
        elif contents is None and plan.pictures.native:
            decode_s = self._by_kernel(kernel, made, plan, table)
        else:
            decode_s = 0.0
            for part in (slice(start, start + _HELD_AT_ONCE) for start in range(0, len(plan), _HELD_AT_ONCE)):
                held, seconds = self._held(plan[part], waiting)
                decode_s += seconds + self._by_kernel(kernel, [each[part] for each in made], held, table)
        for transform, pixels, target in zip(self.transforms, made, targets, strict=True):
            if transform:
                for image in torch.from_numpy(pixels).permute(0, 3, 1, 2):
                    image.copy_(transformed(transform, image.clone()))
            if staged and self.table is not None:
                look_up(self.table, pixels, target)
        return decode_s

    def _by_kernel(
        self, kernel: binding.Kernel, targets: Sequence[np.ndarray], plan: Plan, table: np.ndarray | None
    ) -> float:
        assert plan.pictures.spans
        job = make_job(plan.pictures.spans, plan.pictures.rows, plan.rows, self.outputs(table), targets)
        kernel.run_job(job)
        self.check(job, plan)
        return float(job.decode_s)

    def _held(self, plan: Plan, waiting: Iterator[np.ndarray]) -> tuple[Plan, float]:
        """The same plan, made native by reading their samples and decoding the foreign ones; and that time."""
        contents, samples, decode_s = [], plan.pictures.rows.copy(), 0.0
        for row, form in enumerate(samples[:, 0].tolist()):
            with self._reading(plan, row):
                content = next(waiting)
                if form == FOREIGN:
                    content, seconds = self._decoded(content, plan, row, 1)
                    samples[row, [0, 3]], decode_s = (binding.RAW, 1), decode_s + seconds
            contents.append(np.ascontiguousarray(content))
        return replace(plan, pictures=Pictures(samples, spans_of(contents))), decode_s

    def _by_libraries(self, targets: Sequence[np.ndarray], plan: Plan, waiting: Iterator[np.ndarray]) -> float:
        decode_s = 0.0
        for row, (form, _, _, orientation) in enumerate(plan.pictures.rows.tolist()):
            jpeg = form in (binding.JPEG, binding.TILED)
            shrink = min(allowed_shrink(each[row], orientation) for each in plan.rows) if jpeg else 1
            with self._reading(plan, row):
                pixels, seconds = self._decoded(next(waiting), plan, row, shrink)
            decode_s += seconds
            for rows, output, target in zip(plan.rows, self.outputs(None), targets, strict=True):
                run_row(pixels, rows[row], output, target[row], shrink)
        return decode_s

    def _decoded(self, content: np.ndarray, plan: Plan, row: int, shrink: int) -> tuple[np.ndarray, float]:
        started = time.perf_counter()
        pixels = self.samples.decode(int(plan.positions[row]), content, shrink)
        return pixels, time.perf_counter() - started

    @contextmanager
    def _reading(self, plan: Plan, row: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, KeyError, cv2.error) as error:
            raise self.samples.unreadable(int(plan.positions[row]), one_line(error)) from error


def cut_into(pixels: np.ndarray, view: View, box: list[float], target: np.ndarray) -> None:
    """One view of RGB pixels that are in no store, with the very rounding that a Renderer's resize has."""
    render_pixels(pixels, placements(view, np.array([box], float)), Output(view.size), target)


def single_threaded_opencv() -> None:
    """The engine's own workers already fill the cores. OpenCV has only this one setting for the whole process."""
    cv2.setNumThreads(0)
