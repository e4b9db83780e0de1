"""The order of an epoch: which samples each rank gets, in which batches, and what is left after an interruption.

A draw is `cycle * count + position`. A position counts through a split's samples, and the cycle tells the draws of one
sample in an epoch apart, so that each gets its own crop.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from feedbench.loading.engines.settings import Settings


class Progress(NamedTuple):
    """How many batches each rank has taken, while the epoch was divided in one way."""

    world_size: int
    batch_size: int
    lanes: int
    batches: int


@dataclass(frozen=True)
class Share:
    """What one rank gets of an epoch."""

    epoch: int
    draws: np.ndarray
    real: int
    """The draws after this many are padding."""
    skip: int = 0
    """The batches that were delivered before."""
    longest: int = 0
    """The most batches that any rank has."""
    batches: Iterable[np.ndarray] | None = None
    """The places of those that are still to be delivered, where the engine's own ordering does not choose them."""
    edges: np.ndarray | None = None
    """Where each batch starts, and the last ends, if a sampler chose them."""


class Ordering:
    """A permutation, or weighted draws. An engine with an order of its own overrides `whole`, or `batches` too."""

    def __init__(self, count: int) -> None:
        self.count = count

    def name(self, settings: Settings) -> str:
        """Two engines can continue each other's epoch if this is the same."""
        return "random" if settings.shuffle else "stored"

    def lanes(self, settings: Settings) -> int:
        """The number of workers if it shapes the batches, and else 1."""
        return 1

    def whole(self, settings: Settings, epoch: int, cycles: int) -> np.ndarray:
        """The draws of all ranks."""
        random, draws = np.random.default_rng([settings.seed, epoch]), np.arange(cycles * self.count)
        if settings.weights is not None:
            draws = draws * self.count + random.choice(self.count, len(draws), p=settings.weights)
        elif settings.shuffle:
            draws = random.permuted(draws.reshape(cycles, -1), axis=1).reshape(-1)
        if settings.repeats == 1:
            return draws
        taken, repeat = np.divmod(np.arange(len(draws)), settings.repeats)
        return np.asarray(draws[taken] + repeat * len(draws) * self.count)

    def batches(self, settings: Settings, epoch: int, share: int) -> Iterator[np.ndarray]:
        """Each batch, as places in a rank's draws."""
        places = np.arange(share)
        return (places[start : start + settings.batch_size] for start in range(0, share, settings.batch_size))

    def share(self, settings: Settings, epoch: int, cycles: int = 1, progress: Sequence[Progress] = ()) -> Share:
        """The last of `progress` was made with these settings. Before it, the unseen samples are divided anew."""
        order = self.whole(settings, epoch, cycles)
        for earlier in progress[:-1]:
            order = self._unseen(settings, epoch, order, earlier)
        run = settings.own_run(len(order))
        draws = order.take(np.arange(run.start, run.stop), mode="wrap")
        longest = -(-replace(settings, rank=0).share(len(order)) // settings.batch_size)
        return Share(epoch, draws, max(0, len(order) - run.start), progress[-1].batches if progress else 0, longest)

    def waiting(self, settings: Settings, share: Share) -> Iterator[np.ndarray]:
        """The share's `batches` that are still to be delivered."""
        if share.batches is not None:
            return iter(share.batches)
        if share.edges is not None:
            return (np.arange(start, stop) for start, stop in pairwise(share.edges[share.skip :].tolist()))
        return islice(self.batches(settings, share.epoch, len(share.draws)), share.skip, None)

    def _unseen(self, settings: Settings, epoch: int, order: np.ndarray, made: Progress) -> np.ndarray:
        unseen = np.ones(len(order), bool)
        for rank in range(made.world_size):
            then = replace(
                settings, rank=rank, world_size=made.world_size, batch_size=made.batch_size, workers=made.lanes
            )
            run = then.own_run(len(order))
            for places in islice(self.batches(then, epoch, len(run)), made.batches):
                unseen[run.start + places[run.start + places < len(order)]] = False
        left: np.ndarray = order[unseen]
        return left


def shuffle_quality(arrivals: np.ndarray) -> float:
    """How far apart neighbours in the store arrive, from 0 for no shuffle to 1 for a uniform one."""
    if len(arrivals) < 3:
        return 1.0
    gap = np.abs(np.diff(arrivals)).mean()
    return float(np.clip((gap - 1) / ((len(arrivals) + 1) / 3 - 1), 0, 1))


def shuffle_quality_of(ordering: Ordering, settings: Settings, epoch: int) -> float:
    """Among this rank's samples."""
    share = ordering.share(settings, epoch)
    delivered = share.draws[np.concatenate([np.arange(0), *ordering.waiting(settings, share)])]
    return shuffle_quality(np.argsort(delivered % ordering.count, kind="stable"))
