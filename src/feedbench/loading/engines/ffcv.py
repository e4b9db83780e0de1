"""The `ffcv` engine: FFCV's own Loader and decoders."""

import queue
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numba
import numpy as np
import torch
from ffcv.fields import NDArrayField
from ffcv.fields.basics import IntDecoder
from ffcv.fields.rgb_image import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.loader.epoch_iterator import EpochIterator

from feedbench.errors import UserError
from feedbench.loading.engines.buffers import BufferPool
from feedbench.loading.engines.choice import refuse_obstacle
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.protocol import Batches, OrderedEngine, Settings, as_batch
from feedbench.loading.engines.rendering import single_threaded_opencv
from feedbench.loading.recipes.draws import uniform
from feedbench.loading.recipes.geometry import Cover, Flip, RandomResizedCrop
from feedbench.loading.samples.export import ExportSamples

_AHEAD = 3


@dataclass(frozen=True)
class FfcvSamples:
    path: Path
    rows: np.ndarray
    """Where the samples are in the file."""
    indices: np.ndarray
    labels: np.ndarray
    """Used if there is no label field."""
    image_field: str = "image"
    label_field: str | None = "label"
    fields: Sequence[str] = ("image", "label")
    custom_fields: Sequence[str] = ()


def _whole(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    return 0, 0, height, width


def _centre(height: int, width: int, aspect: float, share: float) -> tuple[int, int, int, int]:
    # FFCV's own is square, rounds down, and crashes on the empty crop of a picture that is one pixel wide.
    fitting = share * min(height, width / aspect)
    high, wide = max(1, int(fitting + 0.5)), min(width, max(1, int(fitting * aspect + 0.5)))
    return (height - high) // 2, (width - wide) // 2, high, wide


class _FixedCrop(CenterCropRGBImageDecoder):
    def __init__(self, size: tuple[int, int], share: float) -> None:
        super().__init__(size, share)
        self.scale = size[1] / size[0]  # FFCV hands this and the share to the crop's function.

    @property
    def get_crop_generator(self) -> Any:
        return _centre if self.ratio else _whole


def _unpinned_memory(graph: Any, batch_size: int, slots: int) -> dict[str, dict[int, Any]]:
    """FFCV's own would pin each buffer anew in each epoch, although none of them is copied to a GPU."""

    def buffer(query: Any) -> Any:
        if isinstance(query, Sequence):
            return tuple(map(buffer, query))
        return query and np.empty((slots, batch_size, *map(int, query.shape)), query.dtype)

    wanted = graph.collect_requirements()[0]
    return defaultdict(dict, {kind: {node: buffer(query) for node, query in wanted[kind].items()} for kind in wanted})


class _Traversal(Ordering):
    """FFCV chooses the order. Its own iterator could not repeat samples, for cycles or for equal ranks."""

    def __init__(self, loader: Any, rows: np.ndarray) -> None:
        super().__init__(len(rows))
        self._loader, self._rows = loader, rows

    def name(self, settings: Settings) -> str:
        return f"ffcv {settings.order}" if settings.shuffle and not settings.draws_freely else super().name(settings)

    def whole(self, settings: Settings, epoch: int, cycles: int) -> np.ndarray:
        if settings.draws_freely:
            return super().whole(settings, epoch, cycles)
        by_row = np.argsort(self._rows)
        orders = [self._loader.traversal_order.sample_order(epoch * cycles + cycle) for cycle in range(cycles)]
        return by_row[np.searchsorted(self._rows[by_row], np.concatenate(orders).astype(np.int64))]


class FfcvEngine(OrderedEngine):
    def __init__(self, samples: FfcvSamples, settings: Settings) -> None:
        refuse_obstacle("ffcv", settings)
        (recipe,) = settings.recipes
        assert recipe.size
        flips = [move.chance for move in recipe.geometry.moves if isinstance(move, Flip)]
        resize = next(move for move in recipe.geometry.moves if not isinstance(move, Flip))
        self._samples, self._flip = samples, sum(flips)
        self._order = settings.order if settings.shuffle else "sequential"
        self._buffers, self._size = BufferPool(5, settings.pinned), recipe.size
        if isinstance(resize, RandomResizedCrop):
            decoder = RandomResizedCropRGBImageDecoder(recipe.size, resize.scale, resize.ratio)
        else:
            decoder = _FixedCrop(recipe.size, max(recipe.size) / max(resize.size) if isinstance(resize, Cover) else 0.0)
        pipelines: dict[str, Any] = dict.fromkeys(samples.fields) | {samples.image_field: [decoder]}
        if samples.label_field:
            pipelines[samples.label_field] = [IntDecoder()]
        self._loader = Loader(
            str(samples.path),
            settings.batch_size,
            num_workers=min(max(settings.workers, 1), numba.config.NUMBA_NUM_THREADS),  # type: ignore[attr-defined]
            os_cache=settings.os_cache,
            order=OrderOption[self._order.upper()],
            seed=settings.seed % 2048,  # Its quasi-random order multiplies this into 32 bits.
            indices=samples.rows,
            pipelines=pipelines,
            custom_fields=dict.fromkeys(samples.custom_fields, NDArrayField),
            drop_last=False,
            batches_ahead=_AHEAD,
        )
        super().__init__(_Traversal(self._loader, samples.rows), settings)
        self._loader.graph.allocate_memory = partial(_unpinned_memory, self._loader.graph)
        self._outputs = list(self._loader.pipeline_specs)
        self._compiled = False

    @property
    def in_flight(self) -> int:
        return _AHEAD + 1

    @property
    def pinned_bytes(self) -> int:
        """The scratch buffers that FFCV's own Loader would pin in each epoch, where torch has CUDA."""
        reader = self._loader.reader
        pictures = reader.metadata[f"f{reader.field_names.index(self._samples.image_field)}"]
        return (
            (_AHEAD + 2) * self.settings.batch_size * int(pictures["height"].max()) * int(pictures["width"].max()) * 3
        )

    def files(self) -> list[Path]:
        return [self._samples.path]

    def start(self) -> None:
        if not self._compiled:
            list(self.deliver(Share(0, np.zeros(1, np.int64), 1)))
            self._compiled = True
            self.stop()

    def deliver(self, share: Share) -> Batches:
        single_threaded_opencv()
        samples, settings, positions = self._samples, self.settings, share.draws % self.count
        if not len(waiting := positions[share.skip * settings.batch_size :]):
            return
        turn = share.epoch * settings.world_size + settings.rank
        flips = uniform(settings.seed, turn, np.arange(len(positions)), 1)[:, 0] < self._flip
        iterator = EpochIterator(self._loader, samples.rows[waiting])
        try:
            for places in self.ordering.waiting(settings, share):
                batch, flipped = positions[places], flips[places]
                fields = dict(zip(self._outputs, self._next(iterator), strict=True))
                # FFCV reuses its buffers, so each picture is copied. Flipping it on the way is quicker than
                # FFCV's RandomHorizontalFlip.
                pixels = self._buffers.take((len(batch), *self._size, 3), torch.uint8)
                for source, target, flip in zip(fields[samples.image_field], pixels.numpy(), flipped, strict=True):
                    if flip:
                        cv2.flip(source, 1, target)
                    else:
                        target[:] = source
                labels = fields[samples.label_field].reshape(-1) if samples.label_field else samples.labels[batch]
                yield as_batch([pixels.permute(0, 3, 1, 2)], labels.astype(np.int64), samples.indices[batch], places)
        finally:
            iterator.iter_ixes = iter(())
            while iterator.is_alive():
                while not iterator.output_queue.empty():
                    iterator.output_queue.get()
                iterator.join(0.001)
            iterator.close()
            iterator.closed = True

    def _next(self, iterator: Any) -> Any:
        """FFCV's own `next` waits for ever if its thread has failed."""
        while True:
            try:
                return iterator.output_queue.get(timeout=1)[1]
            except queue.Empty:
                if not iterator.is_alive() and iterator.output_queue.empty():
                    raise UserError(f"{self._samples.path}: FFCV's loader thread failed; see its output.") from None

    def stop(self) -> None:
        if self.settings.os_cache:
            self._loader.memory_manager.context.mmap = None
        self._buffers.clear()


def make(split: ExportSamples, settings: Settings) -> OrderedEngine:
    return FfcvEngine(FfcvSamples(split.shards[0].path, np.arange(len(split)), split.indices, split.labels), settings)
