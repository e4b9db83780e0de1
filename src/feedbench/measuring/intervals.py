"""Medians with intervals. The repeat is the unit of statistics."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
UNSTABLE_ABOVE = 0.15
# Two processes that do the same work can differ by this much for as long as they live.
_SAME_WITHIN = 0.03


@dataclass(frozen=True)
class Estimate:
    median: float
    low: float
    high: float
    spread: float
    """The standard deviation of the logarithms: about the relative scatter of one repeat."""

    @property
    def unstable(self) -> bool:
        return self.spread > UNSTABLE_ABOVE

    @property
    def half_width(self) -> float:
        """Of the interval, as a share of its middle. It is infinite where there is no interval."""
        return math.sqrt(self.high / self.low) - 1 if self.low > 0 else math.inf


def estimate(values: Iterable[float]) -> Estimate:
    """The median of positive values, inside Student's interval on their logarithms. One value has no interval.

    A handful of repeats is too few for a bootstrap or for order statistics.
    """
    logs = np.log(np.fromiter(values, float))
    median = float(np.median(np.exp(logs)))
    if len(logs) < 2:
        return Estimate(median, math.nan, math.nan, math.nan)
    spread = float(logs.std(ddof=1))
    half = float(stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2)) * spread / math.sqrt(len(logs))
    low, high = math.exp(logs.mean() - half), math.exp(logs.mean() + half)
    return Estimate(median, min(low, median), max(high, median), spread)


def turn_estimate(values: Sequence[float]) -> Estimate:
    """The geometric mean, inside its interval. Short turns are either disturbed or not, so their median would jump."""
    found = estimate(values)
    return replace(found, median=math.exp(np.mean(np.log(values))))


def turn_ratio(values: Sequence[float], peers: Sequence[float]) -> Estimate:
    """Over the rounds in which both had a turn. They began together, and one may have left early."""
    return turn_estimate([value / peer for value, peer in zip(values, peers, strict=False)])


def is_slower(ratio: Estimate) -> bool:
    """Whether a ratio of two rates shows that the first is the lower. Otherwise they are tied."""
    return ratio.high < 1 - _SAME_WITHIN
