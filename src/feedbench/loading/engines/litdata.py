"""The `litdata` engine: LitData's shuffle, and its StreamingDataset as the reader in each worker.

LitData's own division among ranks either drops samples or gives them unequal batches, and its iterator takes no order
from outside. So its shuffle orders the whole epoch, that order is divided like any other, and each worker asks for its
run of samples by position. Pictures are decoded as in `torch`.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.order import Ordering
from feedbench.loading.engines.protocol import OrderedEngine, Settings
from feedbench.loading.engines.stored import StoredBatches
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.litdata import stock_dataset


class _Alone(NamedTuple):
    """What LitData's shuffle asks about the job. It would take that from the launcher's variables."""

    world_size: int = 1
    global_rank: int = 0
    num_nodes: int = 1


class ChunkShuffle(Ordering):
    """The order in which a stock StreamingDataset gives one process its samples. Each worker takes a run of it."""

    def __init__(self, split: ExportSamples, seed: int) -> None:
        super().__init__(len(split))
        dataset = stock_dataset(split.shards[0].path, shuffle=True, seed=seed % 2**32)
        len(dataset)  # This makes its shuffler, of the kind that it chooses for the file system.
        self._shuffler = dataset.shuffler

    def name(self, settings: Settings) -> str:
        return f"litdata {type(self._shuffler).__name__}"

    def lanes(self, settings: Settings) -> int:
        return max(settings.workers, 1)

    def whole(self, settings: Settings, epoch: int, cycles: int) -> np.ndarray:
        runs = []
        for cycle in range(cycles):
            number = epoch * cycles + cycle + 1
            (chunks,), (intervals,) = self._shuffler.get_chunks_and_intervals_per_workers(_Alone(), 1, 1, number)
            for chunk, (_, start, stop, _) in zip(chunks, intervals, strict=True):
                mixed = self._shuffler(np.arange(start, stop), len(chunks), number, int(chunk))
                runs.append(cycle * self.count + np.array(mixed, np.int64))
        return np.concatenate(runs)

    def batches(self, settings: Settings, epoch: int, share: int) -> Iterator[np.ndarray]:
        """A batch of each lane in turn. A short one comes last, where a worker's stream can end with it."""
        full = share - share % settings.batch_size
        lanes = np.array_split(np.arange(full).reshape(-1, settings.batch_size), self.lanes(settings))
        yield from (places for turn in zip_longest(*lanes) for places in turn if places is not None)
        if full < share:
            yield np.arange(full, share)


def make(split: ExportSamples, settings: Settings) -> OrderedEngine:
    ordering = ChunkShuffle(split, settings.seed) if settings.shuffle else Ordering(len(split))
    return MapEngine(StoredBatches(split, settings), ordering, settings)
