"""The largest batch, the best throughput, and whether a memory-saving method pays.

The formulas are PAPAYA's: Liu and others, "An Evaluation of Memory Optimization Methods for Training Neural Networks".
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from feedbench.fitting.batch_curves import Curve

POOR_CV_ERROR = 0.10
_FALLING_BELOW = 0.9
Verdict = Literal["pays", "does not pay", "undecided"]


@dataclass(frozen=True)
class BatchLimit:
    batch: int
    cause: Literal["memory", "failure", "largest success"]
    low: float = math.nan
    high: float = math.nan
    by_memory: int | None = None
    """What the memory model alone allows."""


def _batch_at(memory: Curve, slope: float, budget_bytes: float) -> float:
    if slope <= 0:
        return math.inf
    # The small addition keeps an exact fit from being rounded down by a whole sample.
    batch = (budget_bytes - memory.fixed) / slope + 1e-6
    return math.floor(batch) if batch >= max(memory.knee, 1) else 0


def largest_batch(
    memory: Curve | None, budget_bytes: float | None, largest_success: int, smallest_failure: int | None
) -> BatchLimit:
    """`budget_bytes` is the usable part of the device. A failure lowers the result; a success never raises it."""
    if memory is None or budget_bytes is None:
        return BatchLimit(largest_success, "largest success")
    if memory.slope * np.ptp(memory.batches) <= 1e-6 * abs(memory.fixed):
        # Memory that does not grow says nothing of where it ends.
        too_large = memory.predict(memory.batches).min() > budget_bytes
        return BatchLimit(0, "memory") if too_large else BatchLimit(largest_success, "largest success")
    batch, margin = int(_batch_at(memory, memory.slope, budget_bytes)), memory.coefficient_margins()[0]
    low, high = (_batch_at(memory, slope, budget_bytes) for slope in (memory.slope + margin, memory.slope - margin))
    if smallest_failure is None:
        return BatchLimit(batch, "memory", low, high, batch)
    if smallest_failure > batch:
        return BatchLimit(batch, "memory", low, min(high, smallest_failure - 1), batch)
    return BatchLimit(smallest_failure - 1, "failure", min(low, largest_success), smallest_failure - 1, batch)


@dataclass(frozen=True)
class Throughput:
    batch: int
    samples_per_s: float
    basis: Literal["fitted", "measured"]
    low: float = math.nan
    high: float = math.nan
    extrapolated: bool = False


def best_measured(batches: np.ndarray, seconds: np.ndarray, limit: float = math.inf) -> Throughput | None:
    """The best of the measured points up to this batch size."""
    rates = np.where(batches <= limit, batches / seconds, 0)
    return Throughput(int(batches[rates.argmax()]), float(rates.max()), "measured") if rates.any() else None


def _with_interval(time: Curve, best: Throughput) -> Throughput:
    fast, slow = (float(bound[0]) for bound in time.prediction_interval(best.batch))
    factor, outside = math.sqrt(slow / fast), bool(time.extrapolates(best.batch)[0])
    return replace(best, low=best.samples_per_s / factor, high=best.samples_per_s * factor, extrapolated=outside)


def best_throughput(time: Curve, limit: int) -> Throughput | None:
    """The best rate up to a batch of `limit`.

    Neither form of curve can follow a throughput that falls again, as it does when a cache or an allocator runs out
    of room. There, and where the curve predicts badly, the measured points stand in.
    """
    if limit < 1:
        return Throughput(0, 0.0, "fitted")
    rates = time.batches / time.values
    falls = time.fixed < 0 or rates[-1] < _FALLING_BELOW * rates.max()
    if limit >= time.batches[0] and (falls or time.slope <= 0 or time.cv_error > POOR_CV_ERROR):
        # A limit between two points is interpolated, or a coarse sweep would favour whoever has a point just below.
        batches = np.minimum(time.batches, limit)
        best = best_measured(batches, np.interp(batches, time.batches, time.values))
        return best and _with_interval(time, best)
    # With a fixed time that is not negative, the rate only rises.
    predicted = float(time.predict(limit)[0])
    if predicted <= 0 or (time.fixed < 0 and limit > time.knee):
        return None
    return _with_interval(time, Throughput(limit, limit / predicted, "fitted"))


def speedup(method: Throughput, baseline: Throughput) -> tuple[float, float, float]:
    """The ratio and its interval. It is infinite where only the method fits into the memory."""
    if not baseline.samples_per_s or not method.samples_per_s:
        ratio = math.inf if method.samples_per_s else 0.0 if baseline.samples_per_s else math.nan
        return ratio, math.nan, math.nan
    ratio = method.samples_per_s / baseline.samples_per_s
    factor = math.exp(math.hypot(*(math.log(each.high / each.low) / 2 for each in (method, baseline))))
    return ratio, ratio / factor, ratio * factor


def verdict(ratio: float, low: float, high: float) -> Verdict:
    """On a `speedup`. Where only one of the two fits into the memory, there is no interval and none is needed."""
    if low > 1 or math.isinf(ratio):
        return "pays"
    return "does not pay" if high <= 1 or ratio == 0 else "undecided"


def paper_score(time: Curve, memory: Curve, baseline_time: Curve, baseline_memory: Curve) -> float:
    """The bytes saved per second added, each per sample. It is infinite for a saving that costs no time."""
    saved, added = baseline_memory.slope - memory.slope, time.slope - baseline_time.slope
    return saved / added if added > 0 else math.inf if saved > 0 else math.nan


def break_even(baseline_time: Curve, baseline_memory: Curve, budget_bytes: float) -> float:
    """The score above which a method pays. With no fixed time to spread over a larger batch, none does."""
    room = max(budget_bytes - baseline_memory.fixed, 0)
    return room / baseline_time.fixed if baseline_time.fixed > 0 else math.inf
