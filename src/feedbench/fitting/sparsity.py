"""Top-k sparsification: what selecting and exchanging cost, which layers to merge, and what density can be hidden."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedbench.fitting.collectives import Piecewise
from feedbench.fitting.schedules import Step, Timeline, bucket_sums, in_turn, per_layer

LEAST_DENSITY = 0.001
_BYTES_PER_ENTRY = 4


def selection_work(values: float) -> float:
    return values * math.log2(values) if values > 1 else 0.0


def fit_selection(values: Sequence[float], seconds: Sequence[float]) -> tuple[float, float]:
    """The s in s·n·log₂n with the least squared relative error, and its mean relative error. Each n is above 1."""
    ratios = np.array([selection_work(count) for count in values]) / np.array(seconds)
    constant = float(ratios.sum() / (ratios**2).sum())
    return constant, float(np.abs(constant * ratios - 1).mean())


@dataclass(frozen=True)
class SparseCosts:
    all_gather: Piecewise
    """Over the total gathered bytes."""
    ranks: int
    selection_constant: float

    def selection_s(self, values: float) -> float:
        return self.selection_constant * selection_work(values)

    def gathered_bytes(self, values: float, density: float) -> float:
        return _BYTES_PER_ENTRY * values * self.ranks * density if self.ranks > 1 else 0.0

    def exchange_s(self, values: float, density: float) -> float:
        """Two all-gathers: the kept values and their indices."""
        return 2 * self.all_gather.time(self.gathered_bytes(values, density))


def _timeline(step: Step, ends: Sequence[int], buckets: list[tuple[float, float, float]]) -> Timeline:
    """`buckets` holds (bytes, selection time, exchange time). Each selection holds up the rest of the backward pass."""
    sizes, selection_s, exchange_s = np.array(buckets).T
    selected = step.ready_s[np.array(ends) - 1] + np.cumsum(selection_s)
    selections = [(end - taken, end) for end, taken in zip(selected, selection_s, strict=True) if taken]
    return Timeline(step, ends, sizes, in_turn(selected, exchange_s), selections)


def _sparse_bucket(costs: SparseCosts, values: float, density: float) -> tuple[float, float, float]:
    selection_s = costs.selection_s(values) if density else 0.0
    return costs.gathered_bytes(values, density), selection_s, costs.exchange_s(values, density)


def simulate_sparse(step: Step, costs: SparseCosts, ends: Sequence[int], density: float) -> Timeline:
    return _timeline(step, ends, [_sparse_bucket(costs, values, density) for values in bucket_sums(step.values, ends)])


def omgs(step: Step, costs: SparseCosts, density: float) -> list[int]:
    """A bucket takes in the next tensor when the all-gather time saved exceeds the wait and the extra selection.

    The wait is the next tensor's backward time, less what the bucket would queue for the link anyway.
    """
    ends, held, free, delay = [], 0.0, 0.0, 0.0
    values, ready_s = step.values.tolist(), step.ready_s.tolist()
    for end in range(1, len(values)):
        held += values[end - 1]
        own, following, merged = (
            np.array([costs.selection_s(count), costs.exchange_s(count, density)])
            for count in (held, values[end], held + values[end])
        )
        selection_saved, exchange_saved = own + following - merged
        selected = ready_s[end - 1] + delay + own[0]
        start = max(selected, free)
        wait = ready_s[end] - ready_s[end - 1] - (start - selected)
        if exchange_saved <= wait - selection_saved:
            ends.append(end)
            held, free, delay = 0.0, start + own[1], delay + own[0]
    return [*ends, len(values)]


def hidden_densities(step: Step, all_reduce: Piecewise, costs: SparseCosts) -> tuple[np.ndarray, np.ndarray]:
    """Per tensor, the largest density whose exchange fits into the rest of the backward pass, and whether one does.

    It is 1 where the dense all-reduce fits, and never below 0.001. Each tensor is judged as if alone on the link.
    """
    densities = np.ones(len(step.values))
    for index, (size, values, ready) in enumerate(zip(step.bytes, step.values, step.ready_s, strict=True)):
        left = step.backward_s - ready
        if all_reduce.time(size) > left:
            densities[index] = costs.all_gather.largest_within(left / 2) / costs.gathered_bytes(values, 1)
    return densities.clip(LEAST_DENSITY, 1), densities >= LEAST_DENSITY


def simulate_adaptive(step: Step, all_reduce: Piecewise, costs: SparseCosts) -> Timeline:
    """Each tensor at its hidden density, now sharing the link. A dense one needs no selection."""
    densities, _ = hidden_densities(step, all_reduce, costs)
    buckets = [
        (size, 0.0, all_reduce.time(size)) if density == 1 else _sparse_bucket(costs, values, density)
        for size, values, density in zip(step.bytes, step.values, densities, strict=True)
    ]
    return _timeline(step, per_layer(step), buckets)


def uniform_schedules(step: Step, costs: SparseCosts, density: float) -> dict[str, Timeline]:
    cuts = {"topk_per_layer": per_layer(step), "topk_omgs": omgs(step, costs, density)}
    return {name: simulate_sparse(step, costs, ends, density) for name, ends in cuts.items()}
