"""Fills a batch from a stored split: the work that the `threads` and `torch` engines share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from feedbench.errors import UserError, one_line
from feedbench.loading.engines.protocol import Settings, transformed
from feedbench.loading.pixels.crops import crop_boxes
from feedbench.loading.pixels.decoding import decode_crop, resize_into
from feedbench.loading.stores.dataset import StoredSplit

Order = tuple[tuple[int, int], bytes, int, int, list[int]]
"""What to make of one sample: its shard and place, its format, width and height, and its row of `crop_boxes`."""


@dataclass
class Renderer:
    split: StoredSplit
    settings: Settings
    mapped: bool = False

    def __post_init__(self) -> None:
        self.transform = self.settings.user_transform()

    def orders(self, draws: np.ndarray, epoch: int) -> list[Order]:
        split, settings = self.split, self.settings
        cycles, positions = np.divmod(draws, len(split))
        widths, heights = split.widths[positions], split.heights[positions]
        names = split.indices[positions] + (cycles << 32)
        boxes = crop_boxes(settings.pipeline, widths, heights, names, settings.seed, epoch)
        columns = (split.formats[positions], widths, heights, boxes)
        return list(zip(split.locate(positions), *(column.tolist() for column in columns), strict=True))

    def read(self, orders: list[Order]) -> Iterator[np.ndarray]:
        for order in orders:
            number, place = order[0]
            yield self.split.reader(number, self.mapped)(place)

    def decode(self, content: np.ndarray, order: Order) -> np.ndarray:
        _, form, width, height, (left, top, wide, high, _) = order
        least = self.settings.size if self.settings.interpolation == "auto" else None
        return decode_crop(content, form, width, height, (left, top, wide, high), least)

    def finish(self, pixels: np.ndarray, order: Order, target: np.ndarray) -> None:
        resize_into(pixels, target, self.settings.interpolation, bool(order[4][4]))
        if self.transform:
            image = torch.from_numpy(target).permute(2, 0, 1)
            image.copy_(transformed(self.transform, image.clone()))

    def fill(self, targets: np.ndarray, orders: list[Order], contents: Iterable[np.ndarray] | None = None) -> None:
        waiting = iter(self.read(orders) if contents is None else contents)
        for target, order in zip(targets, orders, strict=True):
            try:
                pixels = self.decode(next(waiting), order)
            except (ValueError, OSError, KeyError, cv2.error) as error:
                number, place = order[0]
                path = self.split.shards[number].path
                raise UserError(f"{path}, sample {place}: cannot be read ({one_line(error)}).") from error
            self.finish(pixels, order, target)


def single_threaded_opencv() -> None:
    """The engine's own workers already fill the cores. OpenCV has only this one setting for the whole process."""
    cv2.setNumThreads(0)
