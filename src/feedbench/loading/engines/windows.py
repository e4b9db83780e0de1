"""The order of an epoch that starts before all shards are there, or whose shards do not all fit in the cache.

The shards are shuffled and laid end to end, and each group of ranks takes one run of them. Each sample is then delayed
by a random part of a window of shards. So a group reads from one window at a time, and needs one new shard at a time.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from feedbench.loading.engines.order import Ordering, Progress, Share
from feedbench.loading.engines.settings import Settings

# Half a window of shards arrives before the loader is at full speed, and costs the first epoch that much time.
_FIRST_WINDOW_SHARE, _LEAST_FIRST_WINDOW, _MOST_FIRST_WINDOW = 1 / 6, 2, 16
# The rest of the cache is for the shards that are fetched ahead, and for validating in mid-epoch.
_WINDOW_SHARE = 2 / 3
# A rank can be this many batches ahead of another: one by itself, one in Lightning, and one on its way to the GPU.
_BATCHES_APART = 3


class WindowedOrdering(Ordering):
    def __init__(self, starts: np.ndarray, slots: int | None, node_ranks: int = 1) -> None:
        """`starts` has each shard's first position, and then the number of samples. `slots` is how many shards the
        cache holds. If that is None it holds all, and only the first epoch has windows."""
        super().__init__(int(starts[-1]))
        self._starts, self.slots, self._node_ranks = starts, slots, node_ranks

    def name(self, settings: Settings) -> str:
        if self.slots is not None:
            return f"{super().name(settings)}, through a cache of {self.slots} shards"
        return "random, and by windows in epoch 0" if settings.shuffle else super().name(settings)

    def lanes(self, settings: Settings) -> int:
        """The ranks in a group. Those of a node share one window, unless there is room for a window each."""
        return 1 if self.slots is None else self._node_ranks

    def shards_of(self, draws: np.ndarray) -> np.ndarray:
        return np.asarray(self._starts.searchsorted(draws % self.count, "right") - 1)

    def window(self, settings: Settings, lanes: int) -> int:
        """In shards."""
        shards = len(self._starts) - 1
        if self.slots is None:
            share = shards / settings.world_size * _FIRST_WINDOW_SHARE
            return int(np.clip(share, _LEAST_FIRST_WINDOW, _MOST_FIRST_WINDOW))
        straddled = ceil(_BATCHES_APART * lanes * settings.batch_size * shards / self.count)
        return max(1, int((self.slots - straddled) * _WINDOW_SHARE))

    def share(self, settings: Settings, epoch: int, cycles: int = 1, progress: Sequence[Progress] = ()) -> Share:
        if self.slots is None and (epoch > 0 or not settings.shuffle):
            return super().share(settings, epoch, cycles, progress)
        line = self.whole(settings, epoch, cycles)
        places = np.arange(len(self._starts) - 1)
        if settings.shuffle:
            places = np.random.default_rng([settings.seed, epoch, 1]).permutation(places)
        turns = places.astype(np.min_scalar_type(len(places)))[self.shards_of(line)]
        by_shard = np.argsort(turns, kind="stable")
        line, turns = line[by_shard], turns[by_shard]
        for made in progress[:-1]:
            unseen = np.ones(len(line), bool)
            for first in range(0, made.world_size, made.lanes):
                then = replace(settings, rank=first, world_size=made.world_size, batch_size=made.batch_size)
                for own, _ in self._dealt(then, epoch, turns, made.lanes):
                    unseen[own[: made.batches * made.batch_size]] = False
            line, turns = line[unseen], turns[unseen]
        lanes = self.lanes(settings)
        own, real = self._dealt(settings, epoch, turns, lanes)[settings.rank % lanes]
        longest = -(-replace(settings, rank=0).share(len(line)) // settings.batch_size)
        return Share(epoch, line[own], real, progress[-1].batches if progress else 0, longest)

    def _dealt(self, settings: Settings, epoch: int, turns: np.ndarray, lanes: int) -> list[tuple[np.ndarray, int]]:
        """For each rank of this rank's group, its places in the line and how many of them are not padding."""
        first, total = settings.rank - settings.rank % lanes, len(turns)
        runs = [replace(settings, rank=rank).own_run(total) for rank in range(first, first + lanes)]
        places = np.arange(runs[0].start, min(runs[-1].stop, total))
        if settings.shuffle:
            delays = np.random.default_rng([settings.seed, epoch, 2, first]).random(len(places))
            places = places[np.argsort(turns[places] + self.window(settings, lanes) * delays, kind="stable")]
        dealt = []
        for lane, run in enumerate(runs):
            own = places[lane::lanes]
            # Padding repeats the last samples, whose shards are still there.
            spare = places[::-1] if len(places) else np.arange(total)[::-1]
            padding = spare.take(lane + lanes * np.arange(len(run) - len(own)), mode="wrap")
            dealt.append((np.concatenate([own, padding]), len(own)))
        return dealt
