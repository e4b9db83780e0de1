"""The order of a store that is read from end to end: shuffled blocks, mixed through a buffer in each worker."""

import random
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

import numpy as np

from feedbench.loading.engines.order import Ordering
from feedbench.loading.engines.settings import Settings

_SHUFFLE_BUFFER = 1000


def _mixed(items: Iterable[int], size: int, chance: random.Random) -> Iterator[int]:
    buffer: list[int] = []
    for item in items:
        buffer.append(item)
        if len(buffer) >= size:
            place = chance.randrange(size)
            buffer[place], buffer[-1] = buffer[-1], buffer[place]
            yield buffer.pop()
    chance.shuffle(buffer)
    yield from buffer


def _buffer_samples(count: int) -> int:
    # A buffer that held most of a small sample would hide how a stream shuffles a large dataset.
    return int(np.clip(count // 8, 2, _SHUFFLE_BUFFER))


def _shuffled_blocks(edges: np.ndarray, seed: int, epoch: int, cycles: int) -> Iterator[np.ndarray]:
    chance = np.random.default_rng([seed, epoch])
    for cycle in range(cycles):
        for block in chance.permutation(len(edges) - 1):
            yield cycle * edges[-1] + np.arange(edges[block], edges[block + 1])


class MixedBlocks(Ordering):
    """For one reader that takes a block at a time: shuffled blocks, each mixed through a buffer by itself."""

    def __init__(self, edges: np.ndarray) -> None:
        super().__init__(int(edges[-1]))
        self._edges = edges

    def name(self, settings: Settings) -> str:
        return "mixed blocks"

    def whole(self, settings: Settings, epoch: int, cycles: int) -> np.ndarray:
        chance, size = random.Random(f"{settings.seed} {epoch}"), _buffer_samples(self.count)
        blocks = _shuffled_blocks(self._edges, settings.seed, epoch, cycles)
        return np.fromiter((draw for block in blocks for draw in _mixed(block.tolist(), size, chance)), np.int64)


class ShuffledStream(Ordering):
    """Gives each rank one run of the shuffled blocks, and each of its workers a lane of that run.

    Runs and lanes are cut by samples, not by shards, so any number of workers and ranks gets equal shares.
    """

    def __init__(self, edges: np.ndarray) -> None:
        """`edges` has the first position of each block, and then the number of samples."""
        super().__init__(int(edges[-1]))
        self._edges = edges

    def name(self, settings: Settings) -> str:
        return "shuffled stream"

    def lanes(self, settings: Settings) -> int:
        return max(settings.workers, 1)

    def whole(self, settings: Settings, epoch: int, cycles: int) -> np.ndarray:
        return np.concatenate(list(_shuffled_blocks(self._edges, settings.seed, epoch, cycles)))

    def lane_places(self, settings: Settings, share: int) -> list[range]:
        batches, lanes = -(-share // settings.batch_size), self.lanes(settings)
        edges = [min(share, -(-batches * lane // lanes) * settings.batch_size) for lane in range(lanes + 1)]
        return list(map(range, edges, edges[1:]))

    def turns(self, settings: Settings, epoch: int, share: int) -> Iterator[np.ndarray | None]:
        """A batch of each lane in turn, or None for a lane that has ended."""
        size = _buffer_samples(self.count)

        def batches(lane: int, places: range) -> Iterator[np.ndarray]:
            mixed = _mixed(places, size, random.Random(f"{settings.seed} {epoch} {settings.rank} {lane}"))
            while batch := list(islice(mixed, settings.batch_size)):
                yield np.array(batch)

        for turn in zip_longest(*(batches(*lane) for lane in enumerate(self.lane_places(settings, share)))):
            yield from turn

    def batches(self, settings: Settings, epoch: int, share: int) -> Iterator[np.ndarray]:
        return (places for places in self.turns(settings, epoch, share) if places is not None)
