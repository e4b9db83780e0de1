"""Medians and rates with intervals. The repeat, or the round of turns, is the unit of statistics."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
UNSTABLE_ABOVE = 0.15
# Two processes that do the same work can differ by this much for as long as they live.
_SAME_WITHIN = 0.03
Turns = Sequence[Mapping[Any, Any]]
"""One rival's rows, one per round, with their `samples` and `seconds`."""


@dataclass(frozen=True)
class Estimate:
    median: float
    """For turns, their rate."""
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


def _quotient(above: np.ndarray, below: np.ndarray) -> Estimate:
    """Of the products of the columns' sums. The interval is the jackknife's, which leaves out one row at a time."""
    count, value = len(above), float(above.sum(0).prod() / below.sum(0).prod())
    if count < 2:
        return Estimate(value, math.nan, math.nan, math.nan)
    logs = np.log((above.sum(0) - above).prod(1) / (below.sum(0) - below).prod(1))
    error = math.sqrt((count - 1) * logs.var())
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * error
    return Estimate(value, value * math.exp(-half), value * math.exp(half), error * math.sqrt(count))


def _columns(turns: Turns) -> np.ndarray:
    return np.array([[row["samples"], row["seconds"]] for row in turns], float)


def rate_of(turns: Turns) -> Estimate:
    """All samples over all the time. A mean of the turns' rates would make light of a stall."""
    return _quotient(*np.hsplit(_columns(turns), 2))


def ratio_of(turns: Turns, peers: Turns) -> Estimate:
    """One rate over the other, in the rounds in which both had a turn. One of them may have left early."""
    rounds = min(len(turns), len(peers))
    return _quotient(*np.stack([_columns(turns[:rounds]), _columns(peers[:rounds])[:, ::-1]]).transpose(2, 1, 0))


def is_slower(ratio: Estimate) -> bool:
    """Whether a ratio of two rates shows that the first is the lower. Otherwise they are tied."""
    return ratio.high < 1 - _SAME_WITHIN
