"""Medians with intervals. The repeat is the unit of statistics."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
UNSTABLE_ABOVE = 0.15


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


def paired_ratio(values: Iterable[float], peers: Iterable[float]) -> Estimate:
    """The ratio of repeats that ran side by side, which cancels what slowed both."""
    return estimate(value / peer for value, peer in zip(values, peers, strict=True))
