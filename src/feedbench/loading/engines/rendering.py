"""Fills a batch from a stored split: the work that the `threads` and `torch` engines share."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
import torch

from feedbench.errors import UserError, one_line
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines.protocol import transformed
from feedbench.loading.pixels.crops import crop_boxes
from feedbench.loading.pixels.decoding import allowed_shrink, decode_picture, resize_into
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.normalising import look_up
from feedbench.loading.pixels.spans import Spans, spans_of
from feedbench.loading.pixels.views import View
from feedbench.loading.stores.split import StoredSplit
from feedbench.plugins import load_function

_FOREIGN = -1
"""In place of the kernel's number for a format that it does not decode, such as PNG."""
# Samples that pass through Python are held decoded, so only a few at a time.
_HELD_AT_ONCE = 8


@dataclass(frozen=True)
class Orders:
    """What to make of a run of samples."""

    positions: np.ndarray
    boxes: np.ndarray
    """For each sample and view, a row of `crop_boxes`, in stored pixels."""
    samples: np.ndarray
    """For each, the kernel's number for its format, its width and its height."""
    spans: Spans | None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice) -> "Orders":
        return Orders(self.positions[part], self.boxes[part], self.samples[part], self.spans and self.spans[part])

    @property
    def native(self) -> bool:
        """The kernel can read and decode all of them by itself."""
        return self.spans is not None and _FOREIGN not in self.samples[:, 0].tolist()


@cache
def _say_once(reason: str) -> None:
    logging.getLogger("feedbench").warning("feedbench: loading is slower than it could be, because %s", reason)


@dataclass
class Renderer:
    split: StoredSplit
    views: Sequence[View]
    seed: int
    mapped: bool = False
    table: np.ndarray | None = None
    """From `value_table`, to deliver normalised values in place of bytes."""

    def __post_init__(self) -> None:
        named = (view.transform for view in self.views)
        self.transforms = [load_function(each) if isinstance(each, str) else each for each in named]
        self.dtype = np.dtype(np.uint8) if self.table is None else self.table.dtype
        tiled = parse_encoding(self.split.description.encoding).family == "tiled"
        self._formats = {b"ppm": binding.RAW, b"y4m": binding.YUV, b"jpg": binding.TILED if tiled else binding.JPEG}
        if reason := binding.missing_kernel():
            _say_once(reason)

    def shapes(self, count: int) -> list[tuple[int, int, int, int]]:
        return [(count, *view.size, 3) for view in self.views]

    def orders(self, draws: np.ndarray, epoch: int) -> Orders:
        split = self.split
        cycles, positions = np.divmod(draws, len(split))
        sides = split.widths[positions].astype(np.int64), split.heights[positions].astype(np.int64)
        names, forms = split.indices[positions] + (cycles << 32), split.formats[positions]
        boxes = [crop_boxes(view, *sides, names, self.seed, epoch, number) for number, view in enumerate(self.views)]
        numbers = np.select([forms == form for form in self._formats], list(self._formats.values()), _FOREIGN)
        spans = split.spans(positions) if self.mapped and binding.load_kernel() else None
        return Orders(positions, np.stack(boxes, axis=1), np.stack([numbers, *sides], axis=1), spans)

    def read(self, orders: Orders) -> Iterator[np.ndarray]:
        return self.split.read_each(orders.positions, self.mapped)

    def check(self, job: binding.Job, orders: Orders) -> None:
        if job.message:
            raise self._unreadable(orders, job.failed, job.message.decode(errors="replace"))

    def fill(
        self, targets: Sequence[np.ndarray], orders: Orders, contents: Iterable[np.ndarray] | None = None
    ) -> float:
        """Fills an array for each view, of the `shapes` and the `dtype`. Returns the seconds that decoding took."""
        kernel = binding.load_kernel()
        # A transform takes bytes, and only the kernel normalises as it goes.
        staged = self.table is not None and (any(self.transforms) or not kernel)
        made = [np.empty(target.shape, np.uint8) for target in targets] if staged else targets
        waiting, table = iter(self.read(orders) if contents is None else contents), None if staged else self.table
        if not kernel:
            decode_s = self._by_libraries(made, orders, waiting)
        elif contents is None and orders.native:
            decode_s = self._by_kernel(kernel, made, orders, table)
        else:
            decode_s = 0.0
            for part in (slice(start, start + _HELD_AT_ONCE) for start in range(0, len(orders), _HELD_AT_ONCE)):
                held, seconds = self._held(orders[part], waiting)
                decode_s += seconds + self._by_kernel(kernel, [each[part] for each in made], held, table)
        for transform, pixels, target in zip(self.transforms, made, targets, strict=True):
            if transform:
                for image in torch.from_numpy(pixels).permute(0, 3, 1, 2):
                    image.copy_(transformed(transform, image.clone()))
            if staged and self.table is not None:
                look_up(self.table, pixels, target)
        return decode_s

    def _by_kernel(
        self, kernel: binding.Kernel, targets: Sequence[np.ndarray], orders: Orders, table: np.ndarray | None
    ) -> float:
        assert orders.spans
        job = make_job(orders.spans, orders.samples, orders.boxes, self.views, targets, table)
        kernel.run_job(job)
        self.check(job, orders)
        return float(job.decode_s)

    def _held(self, orders: Orders, waiting: Iterator[np.ndarray]) -> tuple[Orders, float]:
        """The same orders, made native by reading their samples and decoding the foreign ones; and that time."""
        contents, samples, decode_s = [], orders.samples.copy(), 0.0
        for row, form in enumerate(samples[:, 0].tolist()):
            with self._reading(orders, row):
                content = next(waiting)
                if form == _FOREIGN:
                    content, seconds = self._decoded(content, orders, row, 1)
                    samples[row, 0], decode_s = binding.RAW, decode_s + seconds
            contents.append(np.ascontiguousarray(content))
        return replace(orders, samples=samples, spans=spans_of(contents)), decode_s

    def _by_libraries(self, targets: Sequence[np.ndarray], orders: Orders, waiting: Iterator[np.ndarray]) -> float:
        decode_s = 0.0
        for row, boxes in enumerate(orders.boxes.tolist()):
            jpeg = orders.samples[row, 0] == self._formats[b"jpg"]
            shrink = min(map(allowed_shrink, self.views, boxes)) if jpeg else 1
            with self._reading(orders, row):
                pixels, seconds = self._decoded(next(waiting), orders, row, shrink)
            decode_s += seconds
            for view, box, target in zip(self.views, boxes, targets, strict=True):
                resize_into(pixels, view, box, shrink, target[row])
        return decode_s

    def _decoded(self, content: np.ndarray, orders: Orders, row: int, shrink: int) -> tuple[np.ndarray, float]:
        started, (_, width, height) = time.perf_counter(), orders.samples[row].tolist()
        pixels = decode_picture(content, self.split.formats[orders.positions[row]], width, height, shrink)
        return pixels, time.perf_counter() - started

    @contextmanager
    def _reading(self, orders: Orders, row: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, KeyError, cv2.error) as error:
            raise self._unreadable(orders, row, one_line(error)) from error

    def _unreadable(self, orders: Orders, row: int, cause: str) -> UserError:
        ((number, place),) = self.split.locate(orders.positions[row : row + 1])
        return UserError(f"{self.split.shards[number].path}, sample {place}: cannot be read ({cause}).")


def cut_into(pixels: np.ndarray, view: View, box: list[float], target: np.ndarray) -> None:
    """One view of RGB pixels that are in no store, with the very rounding that a Renderer's resize has."""
    if kernel := binding.load_kernel():
        spans, samples = spans_of([np.ascontiguousarray(pixels)]), np.array([[binding.RAW, *pixels.shape[1::-1]]])
        kernel.run_job(job := make_job(spans, samples, np.array([[box]], float), [view], [target[None]]))
        if job.message:
            raise ValueError(job.message.decode())
    else:
        resize_into(pixels, view, box, 1, target)


def single_threaded_opencv() -> None:
    """The engine's own workers already fill the cores. OpenCV has only this one setting for the whole process."""
    cv2.setNumThreads(0)
