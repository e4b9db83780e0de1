"""Fills a batch from a stored split: the work that the `threads` and `torch` engines share."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from feedbench.errors import UserError, one_line
from feedbench.loading.engines.protocol import transformed
from feedbench.loading.pixels.crops import crop_boxes
from feedbench.loading.pixels.decoding import allowed_shrink, decode_picture, resize_into
from feedbench.loading.pixels.normalising import look_up
from feedbench.loading.pixels.views import View
from feedbench.loading.stores.dataset import StoredSplit
from feedbench.plugins import load_function

_READ_ERRORS = (ValueError, OSError, KeyError, cv2.error)


@dataclass(frozen=True)
class Orders:
    """What to make of a run of samples."""

    positions: np.ndarray
    boxes: np.ndarray
    """For each sample and view, a row of `crop_boxes`, in stored pixels."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice) -> "Orders":
        return Orders(self.positions[part], self.boxes[part])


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

    def shapes(self, count: int) -> list[tuple[int, int, int, int]]:
        return [(count, *view.size, 3) for view in self.views]

    def orders(self, draws: np.ndarray, epoch: int) -> Orders:
        split = self.split
        cycles, positions = np.divmod(draws, len(split))
        sides = split.widths[positions].astype(np.int64), split.heights[positions].astype(np.int64)
        names = split.indices[positions] + (cycles << 32)
        boxes = [crop_boxes(view, *sides, names, self.seed, epoch, number) for number, view in enumerate(self.views)]
        return Orders(positions, np.stack(boxes, axis=1))

    def read(self, orders: Orders) -> Iterator[np.ndarray]:
        for number, place in self.split.locate(orders.positions):
            yield self.split.reader(number, self.mapped)(place)

    def fill(
        self, targets: Sequence[np.ndarray], orders: Orders, contents: Iterable[np.ndarray] | None = None
    ) -> float:
        """Fills an array for each view, of the `shapes` and the `dtype`. Returns the seconds that decoding took."""
        decode_s = 0.0
        split, waiting = self.split, iter(self.read(orders) if contents is None else contents)
        for row, (position, boxes) in enumerate(zip(orders.positions.tolist(), orders.boxes.tolist(), strict=True)):
            form, width, height = split.formats[position], int(split.widths[position]), int(split.heights[position])
            shrink = min(map(allowed_shrink, self.views, boxes)) if form == b"jpg" else 1
            try:
                content, started = next(waiting), time.perf_counter()
                pixels = decode_picture(content, form, width, height, shrink)
                decode_s += time.perf_counter() - started
            except _READ_ERRORS as error:
                ((number, place),) = split.locate(orders.positions[row : row + 1])
                path = split.shards[number].path
                raise UserError(f"{path}, sample {place}: cannot be read ({one_line(error)}).") from error
            for view, transform, box, target in zip(self.views, self.transforms, boxes, targets, strict=True):
                made = target[row] if self.table is None else np.empty(target.shape[1:], np.uint8)
                resize_into(pixels, view, box, shrink, made)
                if transform:
                    image = torch.from_numpy(made).permute(2, 0, 1)
                    image.copy_(transformed(transform, image.clone()))
                if self.table is not None:
                    look_up(self.table, made, target[row])
        return decode_s


def single_threaded_opencv() -> None:
    """The engine's own workers already fill the cores. OpenCV has only this one setting for the whole process."""
    cv2.setNumThreads(0)
