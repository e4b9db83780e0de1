"""Takes a machine's changing speed out of times that were measured side by side, in rounds."""

import numpy as np
from numpy.typing import ArrayLike

# With fewer, a round's median would pass a point's own noise off as drift.
_LEAST_POINTS = 5
_PASSES = 3


def _medians(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.array([np.median(values[groups == group]) for group in range(groups.max() + 1)])


def without_drift(points: ArrayLike, rounds: ArrayLike, seconds: ArrayLike) -> np.ndarray:
    """Each time as it would have been in the median round. This is Tukey's median polish, on the logarithms.

    Without it, a machine that is slow for half of the rounds puts each point's median on either side by chance.
    """
    point, turn = (np.unique(labels, return_inverse=True)[1] for labels in (points, rounds))
    logs = np.log(np.asarray(seconds, float))
    if point.max(initial=0) + 1 < _LEAST_POINTS:
        return np.exp(logs)
    pace = np.zeros(turn.max() + 1)
    for _ in range(_PASSES):
        pace = _medians(turn, logs - _medians(point, logs - pace[turn])[point])
    return np.exp(logs - (pace - np.median(pace))[turn])
