"""Two small models of a loader: batch time against batch size, and throughput against workers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls


@dataclass(frozen=True)
class BatchTime:
    per_sample_s: float
    fixed_s: float

    def __call__(self, batch_size: np.ndarray) -> np.ndarray:
        return self.per_sample_s * batch_size + self.fixed_s


@dataclass(frozen=True)
class WorkerScaling:
    """The rate grows by `per_worker` up to `ceiling`, which is infinite if no measured point has reached it."""

    per_worker: float
    ceiling: float

    @property
    def saturation_workers(self) -> float:
        return self.ceiling / self.per_worker

    def __call__(self, workers: np.ndarray) -> np.ndarray:
        return np.minimum(self.per_worker * workers, self.ceiling)


def fit_batch_time(sizes: np.ndarray, seconds: np.ndarray) -> BatchTime:
    """Non-negative, on relative error."""
    slope, fixed = nnls(np.column_stack([sizes / seconds, 1 / seconds]), np.ones(len(sizes)))[0]
    return BatchTime(float(slope), float(fixed))


def fit_worker_scaling(workers: np.ndarray, rates: np.ndarray) -> WorkerScaling:
    """Tries each place for the bend, and keeps the one with the least squared error of the logarithms."""
    order = np.argsort(workers)
    workers, logs = workers[order], np.log(rates[order])
    models = [
        WorkerScaling(
            math.exp(np.mean(logs[:bend] - np.log(workers[:bend]))),
            math.exp(np.mean(logs[bend:])) if bend < len(workers) else math.inf,
        )
        for bend in range(len(workers), 0, -1)
    ]
    return min(models, key=lambda model: round(float(np.sum((np.log(model(workers)) - logs) ** 2)), 12))


def held_out_error(
    fit: Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]], x: np.ndarray, y: np.ndarray
) -> float:
    """The mean relative error at each point of a fit to the others. It takes three points."""
    if len(x) < 3:
        return math.nan
    predicted = [fit(np.delete(x, out), np.delete(y, out))(x[out : out + 1])[0] for out in range(len(x))]
    return float(np.mean(np.abs(predicted - y) / y))
