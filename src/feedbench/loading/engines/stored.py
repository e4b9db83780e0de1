"""The `torch` engine: DataLoader processes over a stored split, by position or as a stream."""

import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from feedbench.errors import UserError
from feedbench.loading.engines.dataloader import DataLoaderEngine, MapEngine, Parts, empty_images
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import Renderer, single_threaded_opencv
from feedbench.loading.stores.dataset import StoredSplit

T = TypeVar("T")
_SHUFFLE_BUFFER = 1000


def _render(renderer: Renderer, epoch: int, draws: np.ndarray, contents: Any = None, labels: Any = None) -> Parts:
    single_threaded_opencv()
    split, pixels = renderer.split, empty_images(len(draws), renderer.views[0].size[0])
    renderer.fill([pixels.numpy()], renderer.orders(draws, epoch), contents)
    positions = draws % len(split)
    labels = split.labels[positions] if labels is None else np.array(labels, np.int64)
    return pixels.permute(0, 3, 1, 2), labels, split.indices[positions]


class StoredBatches:
    """A dataset for `MapEngine`."""

    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        self._renderer = Renderer(split, settings.views, settings.seed)

    def __getitem__(self, request: tuple[int, np.ndarray] | None) -> Parts | None:
        return _render(self._renderer, *request) if request else None

    def files(self) -> list[Path]:
        return self._renderer.split.files()

    def close(self) -> None:
        self._renderer.split.close()


def _shuffled(items: Iterable[T], size: int, chance: random.Random) -> Iterator[T]:
    buffer: list[T] = []
    for item in items:
        buffer.append(item)
        if len(buffer) >= size:
            place = chance.randrange(size)
            buffer[place], buffer[-1] = buffer[-1], buffer[place]
            yield buffer.pop()
    chance.shuffle(buffer)
    yield from buffer


class StreamedBatches(IterableDataset[Parts | None]):
    """Shuffles the blocks, gives each rank and worker one run of them, and mixes that through a buffer.

    The runs are cut by samples, not by shards, so any number of workers and ranks gets equal shares.
    """

    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        self._renderer = Renderer(split, settings.views, settings.seed)
        self._settings = settings
        self.wanted = torch.zeros(2, dtype=torch.int64).share_memory_()
        """The epoch and the cycles, which the main process sets for its persistent workers."""
        blocks = (
            start + np.arange(0, len(shard), split.store.block_samples(len(shard)))
            for start, shard in zip(split.starts, split.shards, strict=False)
        )
        self._edges = np.concatenate([*blocks, [len(split)]])

    def _own_draws(self, epoch: int, cycles: int, worker: int, workers: int) -> np.ndarray:
        settings, edges = self._settings, self._edges
        chance, count = np.random.default_rng([settings.seed, epoch]), len(edges) - 1
        runs = [
            cycle * edges[-1] + np.arange(edges[block], edges[block + 1])
            for cycle in range(cycles)
            for block in (chance.permutation(count) if settings.shuffle else range(count))
        ]
        draws = settings.own_part(np.concatenate(runs))
        batches = -(-len(draws) // settings.batch_size)
        first, last = (-(-batches * each // workers) * settings.batch_size for each in (worker, worker + 1))
        return draws[first:last]

    def read(self, draws: np.ndarray) -> Iterator[tuple[int, np.ndarray, int]]:
        """Each draw with its content and label."""
        split = self._renderer.split
        positions = draws % len(split)
        breaks = np.flatnonzero((np.diff(positions) != 1) | np.isin(positions[1:], split.starts)) + 1
        for run in np.split(draws, breaks) if len(draws) else []:
            ((number, start),) = split.locate(run[:1] % len(split))
            stream = split.store.stream(split.shards[number], start, start + len(run))
            for place, draw in enumerate(run.tolist(), start):
                sample = next(stream, None)
                if sample is None:
                    raise UserError(f"{split.shards[number].path}: ends at sample {place}, before its catalogue does.")
                yield draw, *sample

    def __iter__(self) -> Iterator[Parts | None]:
        (epoch, cycles), settings, info = self.wanted.tolist(), self._settings, get_worker_info()
        if not cycles:
            yield None
            return
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        samples = self.read(self._own_draws(epoch, cycles, worker, workers))
        if settings.shuffle:
            # A buffer that held most of a small sample would hide how a stream shuffles a large dataset.
            size = int(np.clip(len(self._renderer.split) // 8, 2, _SHUFFLE_BUFFER))
            samples = _shuffled(samples, size, random.Random(f"{settings.seed} {epoch} {settings.rank} {worker}"))
        while batch := list(islice(samples, settings.batch_size)):
            draws, contents, labels = zip(*batch, strict=True)
            yield _render(self._renderer, epoch, np.array(draws), contents, labels)


class StreamEngine(DataLoaderEngine):
    def __init__(self, split: StoredSplit, settings: Settings) -> None:
        super().__init__(len(split), settings)
        self._split = split

    def source(self) -> dict[str, Any]:
        return {"dataset": StreamedBatches(self._split, self.settings)}

    def request(self, loader: Any, number: int, cycles: int) -> None:
        loader.dataset.wanted[:] = torch.tensor([number, cycles])

    def files(self) -> list[Path]:
        return self._split.files()


def make(split: StoredSplit, settings: Settings) -> Engine:
    if split.kind.streams:
        return StreamEngine(split, settings)
    return MapEngine(StoredBatches(split, settings), len(split), settings)
