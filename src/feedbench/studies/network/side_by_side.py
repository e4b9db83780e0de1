"""Ranks that train side by side on one machine's CPU. They slow each other, and each step waits for the slowest."""

import statistics
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from feedbench.measuring.ranks import LocalRank

_LEAST_ROUNDS, _WARM_UP_ROUNDS = 3, 2
Marks = dict[Any, float]
"""Moments of a step, in seconds from its start."""


@dataclass(frozen=True)
class RankGroup:
    """One rank's view of those that are timed together. By default, it is by itself."""

    rank: int = 0
    counts: Sequence[int] = ()
    """The numbers of ranks to time together."""
    largest: Callable[[list[float]], list[float]] = list
    """The largest of each value among the ranks. It also waits for them all."""


def join(place: LocalRank, counts: Sequence[int]) -> RankGroup:
    """In a private group, since a model that finds torch's default one may send messages of its own."""
    store = dist.FileStore(place.store_file, place.ranks)
    group: Any = dist.ProcessGroupGloo(store, place.rank, place.ranks, timedelta(seconds=place.timeout_s))

    def largest(values: list[float]) -> list[float]:
        shared = torch.tensor(values, dtype=torch.float64)
        group.allreduce(shared, dist.ReduceOp.MAX).wait()
        return shared.tolist()

    return RankGroup(place.rank, counts, largest)


def time_side_by_side(
    step: Callable[[], Marks], group: RankGroup, seconds: float
) -> Generator[None, None, tuple[list[Marks], dict[int, float]]]:
    """Yields signs of life. Returns the first rank's steps alone, and how many times as long each count's take.

    The counts take turns step by step, so that a slow spell of the machine falls on all alike.
    """
    alone: list[Marks] = []
    taken: dict[int, list[float]] = {count: [] for count in (1, *group.counts)}
    done, start, elapsed = -_WARM_UP_ROUNDS, 0.0, 0.0
    while done < _LEAST_ROUNDS or elapsed < seconds * len(taken):
        if done <= 0:
            start = time.perf_counter()
        for count, times in taken.items():
            marks = step() if group.rank < count else {}
            # All ranks get the same elapsed time, and so stop in the same round.
            slowest, elapsed = group.largest([max(marks.values(), default=0.0), time.perf_counter() - start])
            if done >= 0:
                times.append(slowest)
                alone += [marks] if count == 1 else []
            yield None
        done += 1
    medians = {count: statistics.median(times) for count, times in taken.items()}
    return alone, {count: max(medians[count] / medians[1], 1.0) for count in group.counts}
