"""The `litdata` engine: LitData's shuffle, its StreamingDataset and its StreamingDataLoader.

LitData's own division among ranks either drops samples or gives them unequal batches. So its shuffle orders the whole
epoch, that order is divided like any other, and each worker streams its part. Pictures are decoded as in `torch`.
"""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.order import Ordering
from feedbench.loading.engines.protocol import OrderedEngine, Settings
from feedbench.loading.engines.stored import StoredBatches
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.litdata import stock_dataset
from feedbench.loading.stores.protocol import as_array

# isort: split
# The store's module has now turned off LitData's check for updates.
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming.shuffle import Shuffle
from litdata.utilities.env import _DistributedEnv, _WorkerEnv

_ALONE = _DistributedEnv(world_size=1, global_rank=0, num_nodes=1)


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
            (chunks,), (intervals,) = self._shuffler.get_chunks_and_intervals_per_workers(_ALONE, 1, 1, number)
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


class _Given(Shuffle):
    """Hands every worker that asks the same positions, as LitData's runs within chunks."""

    def __init__(self, cache: Any, positions: np.ndarray) -> None:
        super().__init__(cache, 0, False)
        self._intervals = cache.get_chunk_intervals()
        chunks = np.searchsorted([interval[0] for interval in self._intervals], positions, "right") - 1
        firsts = np.flatnonzero(np.diff(chunks, prepend=-1))
        self._chunks, self._runs = chunks[firsts].tolist(), np.split(positions, firsts)[1:]
        self._waiting = iter(self._runs)

    def get_chunks_and_intervals_per_workers(self, distributed_env: Any, num_workers: int, *_: Any) -> Any:  # type: ignore[override]
        bounds = (self._intervals[chunk] for chunk in self._chunks)
        intervals = [
            [each[0], each[0], each[0] + len(run), each[3]] for each, run in zip(bounds, self._runs, strict=True)
        ]
        return [self._chunks] * num_workers, [intervals] * num_workers

    def __call__(self, *_: Any) -> list[int]:  # type: ignore[override]
        return list(next(self._waiting).tolist())


class _Streamed(StreamingDataset):
    """Yields the epoch, the draw and the content of each sample that the file `requests` asks of this worker."""

    def __init__(self, split: ExportSamples, requests: Path) -> None:
        super().__init__(split.shards[0].path)  # type: ignore[arg-type]
        self.distributed_env, self.requests = _ALONE, requests
        self._indices, self._draws = split.indices, np.zeros(0, np.int64)

    def _create_shuffler(self, cache: Any) -> Shuffle:
        return _Given(cache, self._draws % len(self._indices))

    def __iter__(self) -> "_Streamed":
        worker = _WorkerEnv.detect()
        own = pickle.loads(self.requests.read_bytes())[worker.rank :: worker.world_size]
        self._epoch = own[0][0] if own else 0
        self._draws = np.concatenate([self._draws[:0], *(draws for _, draws in own)])
        super().__iter__()
        return self

    def __next__(self) -> tuple[int, int, np.ndarray]:
        sample, draw = super().__next__(), int(self._draws[self.global_index - 1])
        if sample["index"] != (wanted := self._indices[draw % len(self._indices)]):
            raise UserError(f"{self.input_dir.path}: it holds sample {sample['index']} in place of {wanted}.")
        return self._epoch, draw, as_array(sample["image"])


class _Loader(StreamingDataLoader):
    def _get_iterator(self) -> Any:
        iterator: Any = super()._get_iterator()
        # In a cycle with its loader, it would be collected after its queues, and wait in vain for its workers to end.
        iterator._loader = weakref.proxy(self)
        return iterator


def _collate(batches: StoredBatches, samples: list[tuple[int, int, np.ndarray]]) -> Any:
    epochs, draws, contents = zip(*samples, strict=True)
    return batches.render(epochs[0], np.array(draws), contents)


class LitDataEngine(MapEngine):
    def __init__(self, split: ExportSamples, settings: Settings) -> None:
        ordering = ChunkShuffle(split, settings.seed) if settings.shuffle else Ordering(len(split))
        super().__init__(StoredBatches(split, settings), ordering, settings)
        self._split = split

    def new_loader(self, **options: Any) -> Any:
        # The workers persist, so they learn of each epoch from a file, which is deleted with the loader.
        requests = tempfile.NamedTemporaryFile()  # noqa: SIM115
        dataset, collate = _Streamed(self._split, Path(requests.name)), partial(_collate, self.dataset)
        loader: Any = _Loader(dataset, batch_size=self.settings.batch_size, collate_fn=collate, **options)
        loader.requests = requests
        return loader

    def ask(self, loader: Any, items: Iterable[Any]) -> None:
        loader.dataset.requests.write_bytes(pickle.dumps([item for item in items if item]))


def make(split: ExportSamples, settings: Settings) -> OrderedEngine:
    return LitDataEngine(split, settings)
