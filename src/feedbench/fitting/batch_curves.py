"""Step time or memory against the batch size: a plain line, or a line that is flat below a knee.

Both are `slope·max(B, knee) + fixed`. The refits that leave out one batch size each serve twice: they give the
held-out error, and their scatter gives the intervals (the jackknife).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

LEAST_POINTS = 3
LEAST_POINTS_FOR_A_KNEE = 4
_MOST_FOLDS = 200
_CONFIDENCE = 0.95
_STEEPER_BY = 1.05

Kind = Literal["line", "knee"]


def _evaluate(parameters: np.ndarray, batches: ArrayLike) -> np.ndarray:
    """A row of values for each row of (slope, fixed, knee)."""
    slope, fixed, knee = parameters.T[..., None]
    return slope * np.maximum(np.atleast_1d(batches), knee) + fixed


@dataclass(frozen=True)
class Curve:
    kind: Kind
    slope: float
    fixed: float
    knee: float
    r2: float
    cv_error: float
    """The mean relative error on held-out batch sizes."""
    scatter: float
    """The relative standard deviation of the points around the curve."""
    batches: np.ndarray
    refits: np.ndarray
    """A row of (slope, fixed, knee) for each fold."""

    def predict(self, batches: ArrayLike) -> np.ndarray:
        return _evaluate(np.array([self.slope, self.fixed, self.knee]), batches)

    def extrapolates(self, batches: ArrayLike) -> np.ndarray:
        wanted = np.atleast_1d(batches)
        return (wanted < self.batches[0]) | (wanted > self.batches[-1])

    def _margin(self, refitted: np.ndarray, noise: np.ndarray | float = 0.0) -> np.ndarray:
        variance = (len(refitted) - 1) * refitted.var(axis=0) + noise**2
        return stdtrit(len(refitted) - 2, (1 + _CONFIDENCE) / 2) * np.sqrt(variance)

    def coefficient_margins(self) -> np.ndarray:
        """Half the width of the 95% intervals of slope, fixed and knee."""
        return self._margin(self.refits)

    def prediction_interval(self, batches: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Where 95% of new points should lie, if the form of the curve holds. It is symmetric in the logarithm."""
        values = self.predict(batches)
        positive = np.where(values > 0, values, np.nan)
        margin = self._margin(_evaluate(self.refits, batches), self.scatter * positive)
        factor = np.exp(np.minimum(margin / positive, 20))
        return positive / factor, positive * factor


def _least_squares(sums: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Slope and intercept from the weighted sums of 1, x, x², y and xy."""
    ones, x, xx, y, xy = sums
    slope = (ones * xy - x * y) / (ones * xx - x * x)
    return slope, (y - slope * x) / ones


def _fit_lines(x: np.ndarray, y: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Ordinary least squares on the points that each row of `kept` marks."""
    slope, fixed = _least_squares([kept @ term for term in (np.ones_like(x), x, x * x, y, x * y)])
    return np.stack([slope, fixed, np.zeros_like(slope)], axis=1)


def _fit_knees(x: np.ndarray, y: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The exact least squares of relative errors, with at least two points on the slope.

    Between two neighbouring batch sizes, the best knee is where the level of the points to the left meets the line
    through those to the right, or else it lies on one of the two.
    """

    def from_the_right(values: np.ndarray) -> np.ndarray:
        return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]

    right = [from_the_right(kept / y**2 * term) for term in (1, x, x * x, y, x * y)]
    all_ones, all_y = right[0][:, :1], right[3][:, :1]
    left_ones, left_y = all_ones - right[0], all_y - right[3]
    with np.errstate(divide="ignore", invalid="ignore"):
        slope, fixed = _least_squares(right)
        meeting = np.clip(np.nan_to_num((left_y / left_ones - fixed) / slope), np.r_[0, x[:-1]], x)
        knee = np.stack([meeting, np.broadcast_to(x, meeting.shape)])
        sum_xy = right[4] + left_y * knee
        slope, fixed = _least_squares(
            [all_ones, right[1] + left_ones * knee, right[2] + left_ones * knee**2, all_y, sum_xy]
        )
        explained = slope * sum_xy + fixed * all_y
    explained = np.where((from_the_right(kept) >= 2) & (slope > 0), explained, -np.inf)
    # Where nothing rises, the first candidate is taken: the line without a knee.
    best = np.concatenate(list(explained), axis=1).argmax(axis=1)
    chosen = (best // len(x), np.arange(len(kept)), best % len(x))
    bends = knee[chosen] > x[kept.argmax(axis=1)]
    return np.stack([slope[chosen], fixed[chosen], np.where(bends, knee[chosen], 0)], axis=1)


def fit_curve(kind: Kind, batches: ArrayLike, values: ArrayLike) -> Curve:
    """`batches` are distinct and ascending, and `values` are positive."""
    x, y = np.asarray(batches, float), np.asarray(values, float)
    folds = min(len(x), _MOST_FOLDS)
    fold = np.arange(len(x)) % folds
    # The last row leaves nothing out.
    kept = (fold != np.arange(folds + 1)[:, None]).astype(float)
    fitted = (_fit_lines if kind == "line" else _fit_knees)(x, y, kept)
    predicted = _evaluate(fitted, x)
    held_out, residuals = predicted[fold, np.arange(len(x))], predicted[-1] - y
    slope, fixed, knee = map(float, fitted[-1])
    return Curve(
        kind,
        slope,
        fixed,
        knee,
        r2=float(1 - np.mean(residuals**2) / y.var()) if np.ptp(y) else 1.0,
        cv_error=float(np.mean(np.abs(held_out / y - 1))),
        scatter=float(np.sqrt(np.sum((residuals / y) ** 2) / (len(x) - 2 - (knee > 0)))),
        batches=x,
        refits=fitted[:-1],
    )


@dataclass(frozen=True)
class Choice:
    line: Curve
    knee: Curve | None
    best: Curve


def _both(batches: np.ndarray, values: np.ndarray) -> tuple[Curve, Curve | None]:
    enough = len(batches) >= LEAST_POINTS_FOR_A_KNEE
    return fit_curve("line", batches, values), fit_curve("knee", batches, values) if enough else None


def fit_step_time(batches: np.ndarray, seconds: np.ndarray) -> Choice:
    """The knee is chosen when its held-out error is lower, by more than rounding."""
    line, knee = _both(batches, seconds)
    return Choice(line, knee, knee if knee and knee.cv_error < line.cv_error - 1e-9 else line)


def fit_memory(batches: np.ndarray, peak_bytes: np.ndarray) -> Choice:
    """The line, unless it plainly fails.

    It does where the optimizer's peak hides the activations of small batches. The slope is then too low, and the
    largest batch would come out too large. R² does not show it, since the largest batches decide that.
    """
    line, knee = _both(batches, peak_bytes)
    if not knee or not knee.knee or knee.slope < _STEEPER_BY * line.slope:
        return Choice(line, knee, line)
    # With only two points on the slope, neither can be held out. Peaks have little noise, so a close fit tells too.
    bent = knee.cv_error < line.cv_error / 2 or knee.scatter < line.scatter / 4
    return Choice(line, knee, knee if bent else line)


def errors_from_few_points(
    fit: Callable[[np.ndarray, np.ndarray], Choice],
    batches: np.ndarray,
    values: np.ndarray,
    count: int,
    seed: int,
    draws: int,
) -> np.ndarray:
    """For each draw of `count` batch sizes, the mean relative error at all the others.

    A draw has the smallest and the largest, and one at random from each of `count - 2` stretches between them.
    """
    random = np.random.default_rng([seed, count])
    stretches = np.array_split(np.arange(1, len(batches) - 1), count - 2)
    errors = []
    for _ in range(draws):
        used = np.zeros(len(batches), bool)
        used[[0, -1, *(int(random.choice(stretch)) for stretch in stretches)]] = True
        predicted = fit(batches[used], values[used]).best.predict(batches[~used])
        errors.append(np.mean(np.abs(predicted / values[~used] - 1)))
    return np.array(errors)
