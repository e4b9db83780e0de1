"""The `dali` engine: NVIDIA DALI's readers, decoder and resize, with the crops of the other engines."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import engine_kind
from feedbench.loading.engines.filling import Plan
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.protocol import Batch, Batches, OrderedEngine, Settings, UnsupportedError
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.engines.streaming import MixedBlocks
from feedbench.loading.samples.export import ExportSamples

_AHEAD = 2
_PLANNED_AT_ONCE = 2048


def regions(boxes: np.ndarray, sides: np.ndarray, count: int) -> list[np.ndarray]:
    """What DALI decodes of each picture, and each view's corners within that. It takes the row before the column.

    DALI's batches are all full, so the last is filled to `count` with single pixels.
    """
    starts, stops = boxes[..., 1::-1], boxes[..., 1::-1] + boxes[..., 3:1:-1]
    corner = np.floor(starts.min(axis=1, keepdims=True))
    shape = np.minimum(np.ceil(stops.max(axis=1)), sides) - corner[:, 0]
    # A resize mirrors where a region ends before it starts, which saves a pass over the pixels.
    mirrored = (boxes[..., 4:] > 0) & np.array([False, True])
    first, last = np.where(mirrored, stops, starts) - corner, np.where(mirrored, starts, stops) - corner

    def filled(values: np.ndarray, dtype: type, filler: int) -> np.ndarray:
        return np.pad(values.astype(dtype), ((0, count - len(values)), (0, 0)), constant_values=filler)

    views = [
        filled(each[:, view], np.float32, end)
        for view in range(boxes.shape[1])
        for end, each in enumerate((first, last))
    ]
    return [filled(corner[:, 0], np.int32, 0), filled(shape, np.int32, 1), *views]


def write_indexes(split: ExportSamples, positions: np.ndarray, folder: Path) -> tuple[list[str], list[str]]:
    """A tar file and an index for each run of positions within a shard. DALI reads in the order of the index."""
    numbers, archives, indexes = split.starts.searchsorted(positions, "right") - 1, [], list[str]()
    extents = {number: split.store.extents(split.shards[number]) for number in np.unique(numbers).tolist()}
    breaks = np.flatnonzero(np.diff(numbers)) + 1
    for number, run in zip(numbers[np.r_[0, breaks]].tolist(), np.split(positions, breaks), strict=True):
        starts, stops = (each[run - split.starts[number]].tolist() for each in extents[number])
        rows = zip(split.formats[run].tolist(), starts, stops, split.indices[run].tolist(), strict=True)
        lines = [b"%s %d %d %09d.%s\n" % (form, start, stop - start, index, form) for form, start, stop, index in rows]
        (file := folder / f"{len(indexes)}.idx").write_bytes(b"v1.2 %d\n" % len(run) + b"".join(lines))
        archives.append(str(split.shards[number].path))
        indexes.append(str(file))
    return archives, indexes


class DaliEngine(OrderedEngine):
    def __init__(self, split: ExportSamples, settings: Settings, on_gpu: bool = False) -> None:
        if (family := parse_encoding(split.description.encoding).family) in engine_kind("dali").unreadable:
            raise UnsupportedError(f"unsupported: the dali engine cannot decode {family}; the torch engine can")
        mixed = split.kind.streams and settings.shuffle
        super().__init__(MixedBlocks(split.block_edges()) if mixed else Ordering(len(split)), settings)
        self._split, self._on_gpu = split, on_gpu
        self._renderer = Renderer(split, settings.recipes, settings.seed)
        self._names: np.ndarray | None = None
        self._started = False

    @property
    def in_flight(self) -> int:
        return _AHEAD + 1

    def files(self) -> list[Path]:
        return self._split.files()

    def start(self) -> None:
        """The first pipeline of a process loads DALI's decoders."""
        if not self._started:
            with closing(self.deliver(Share(0, np.zeros(1, np.int64), 1))) as batches:
                next(batches)
            self._started = True

    def _reader(self, positions: np.ndarray, scratch: Path) -> Any:
        split = self._split
        if split.kind.streams:
            archives, indexes = write_indexes(split, positions, scratch)
            forms = b";".join(np.unique(split.formats).tolist()).decode()
            return fn.readers.webdataset(
                paths=archives, index_paths=indexes, ext=forms, missing_component_behavior="error"
            )
        if self._names is None:
            self._names = np.concatenate([shard.catalogue["key"] for shard in split.shards])
        names = [name.decode() for name in self._names[positions].tolist()]
        # Mapping a small file costs more than reading it.
        return fn.readers.file(file_root=os.fspath(split.shards[0].path), files=names, dont_use_mmap=True)[0]

    def _plan(self, draws: np.ndarray, epoch: int) -> Iterator[Plan]:
        size = self.settings.batch_size
        step = -(-_PLANNED_AT_ONCE // size) * size
        for first in range(0, len(draws), step):
            plan = self._renderer.plan(draws[first : first + step], epoch)
            yield from (plan[start : start + size] for start in range(0, len(plan), size))

    def _pipeline(self, draws: np.ndarray, planned: Iterator[Plan]) -> Pipeline:
        split, settings, views = self._split, self.settings, self.settings.recipes
        sides = np.stack([split.heights, split.widths], axis=1)
        source = (regions(plan.boxes, sides[plan.positions], settings.batch_size) for plan in planned)
        device_id = torch.cuda.current_device() if self._on_gpu else None
        # Its dynamic executor hands each batch over for good, so no copy is needed.
        pipeline = Pipeline(
            settings.batch_size, max(settings.workers, 1), device_id, prefetch_queue_depth=_AHEAD, exec_dynamic=True
        )
        with tempfile.TemporaryDirectory() as scratch:
            with pipeline:
                corner, shape, *ends = fn.external_source(source, num_outputs=2 + 2 * len(views))
                pictures = fn.decoders.image_slice(
                    self._reader(draws % len(split), Path(scratch)),
                    corner,
                    shape,
                    axis_names="HW",
                    device="mixed" if self._on_gpu else "cpu",
                    adjust_orientation=False,
                )
                regions_of_views = zip(views, ends[::2], ends[1::2], strict=True)
                pipeline.set_outputs(
                    *(fn.resize(pictures, size=view.size, roi_start=a, roi_end=b) for view, a, b in regions_of_views)
                )
            pipeline.build()
        return pipeline

    def deliver(self, share: Share) -> Batches:
        split, draws = self._split, share.draws[share.skip * self.settings.batch_size :]
        if not len(draws):
            return
        ours, dalis = tee(self._plan(draws, share.epoch))
        try:
            pipeline = self._pipeline(draws, dalis)
            for places, plan in zip(self.ordering.waiting(self.settings, share), ours, strict=True):
                first, *others = (
                    torch.from_dlpack(each.as_tensor())[: len(places)].permute(0, 3, 1, 2) for each in pipeline.run()
                )
                labels, indices = (torch.from_numpy(each[plan.positions]) for each in (split.labels, split.indices))
                yield Batch(first, labels, indices, tuple(others), places, plan.rows)
        except RuntimeError as error:
            cause = " ".join(str(error).rpartition("encountered:")[2].partition("Current pipeline")[0].split())
            raise UserError(f"{split.folder}: DALI cannot read it ({cause}).") from error

    def stop(self) -> None:
        """Each epoch has a pipeline of its own, whose threads end with it."""


def make(split: ExportSamples, settings: Settings) -> OrderedEngine:
    return DaliEngine(split, settings)
