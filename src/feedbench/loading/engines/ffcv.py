"""The `ffcv` engine: FFCV's own Loader and decoders."""

import queue
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numba
import numpy as np
from ffcv.fields import NDArrayField
from ffcv.fields.basics import IntDecoder
from ffcv.fields.rgb_image import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.loader.epoch_iterator import EpochIterator

from feedbench.errors import UserError
from feedbench.loading.engines.buffers import BufferPool
from feedbench.loading.engines.protocol import Batches, Engine, Settings, UnsupportedError, as_batch
from feedbench.loading.engines.rendering import single_threaded_opencv
from feedbench.loading.pixels.crops import CENTRE_SHARES, uniform
from feedbench.loading.stores.dataset import StoredSplit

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


def _centre(height: int, width: int, scale: Any, ratio: float) -> tuple[int, int, int, int]:
    # FFCV's own rounds down, and crashes on the empty crop of a picture that is one pixel wide.
    side = max(1, int(ratio * min(height, width) + 0.5))
    return (height - side) // 2, (width - side) // 2, side, side


class _FixedCrop(CenterCropRGBImageDecoder):
    @property
    def get_crop_generator(self) -> Any:
        return _centre if self.ratio else _whole


class FfcvEngine(Engine):
    def __init__(self, samples: FfcvSamples, settings: Settings) -> None:
        super().__init__(len(samples.rows), settings)
        if settings.transform:
            raise UnsupportedError("unsupported: FFCV compiles its pipeline, and cannot run a Python transform")
        if settings.interpolation != "auto":
            raise UnsupportedError(f"unsupported: FFCV resizes by area only, not by {settings.interpolation}")
        self._samples = samples
        self._order = settings.order if settings.shuffle else "sequential"
        self._buffers = BufferPool(settings.batch_size, settings.size, 3)
        size = (settings.size, settings.size)
        share = CENTRE_SHARES.get(settings.pipeline, 0.0)
        decoder = RandomResizedCropRGBImageDecoder(size) if settings.pipeline == "train" else _FixedCrop(size, share)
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
        self._outputs = list(self._loader.pipeline_specs)
        self._compiled = False

    @property
    def in_flight(self) -> int:
        return _AHEAD + 1

    def files(self) -> list[Path]:
        return [self._samples.path]

    def start(self) -> None:
        if not self._compiled:
            list(self._run(np.zeros(1, np.int64), 0))
            self._compiled = True
            self.stop()

    def epoch(self, number: int, cycles: int = 1) -> Batches:
        rows = self._samples.rows
        by_row = np.argsort(rows)
        # FFCV chooses the order. Its own iterator could not repeat samples, for cycles or for equal ranks.
        orders = [self._loader.traversal_order.sample_order(number * cycles + cycle) for cycle in range(cycles)]
        positions = by_row[np.searchsorted(rows[by_row], np.concatenate(orders).astype(np.int64))]
        return self._run(self.settings.own_part(positions), number)

    def _run(self, positions: np.ndarray, number: int) -> Batches:
        single_threaded_opencv()
        samples, settings = self._samples, self.settings
        flips = uniform(settings.seed, number * settings.world_size + settings.rank, np.arange(len(positions)), 1) < 0.5
        iterator = EpochIterator(self._loader, samples.rows[positions])
        try:
            for batch, flipped in zip(settings.batched(positions), settings.batched(flips[:, 0]), strict=True):
                fields = dict(zip(self._outputs, self._next(iterator), strict=True))
                # FFCV reuses its buffers, so each picture is copied. Flipping it on the way is quicker than
                # FFCV's RandomHorizontalFlip.
                pixels = self._buffers.take(len(batch))
                for source, target, flip in zip(fields[samples.image_field], pixels, flipped, strict=True):
                    if flip and settings.pipeline == "train":
                        cv2.flip(source, 1, target)
                    else:
                        target[:] = source
                labels = fields[samples.label_field].reshape(-1) if samples.label_field else samples.labels[batch]
                yield as_batch(pixels, labels.astype(np.int64), samples.indices[batch])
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


def make(split: StoredSplit, settings: Settings) -> Engine:
    return FfcvEngine(FfcvSamples(split.shards[0].path, np.arange(len(split)), split.indices, split.labels), settings)
