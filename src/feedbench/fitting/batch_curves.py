"""Step time or memory against the batch size: a plain line, or a line that is flat below a knee.

Both are `slope·max(B, knee) + fixed`. The refits that leave out one batch size each serve twice: they give the
held-out error, and their scatter gives the intervals (the jackknife).

Real step times leave such a formula in long, smooth bends. So a curve may also follow its points: between two measured
batch sizes it then adds their interpolated residuals, and past the largest it returns to the formula.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

LEAST_POINTS = 3
LEAST_POINTS_FOR_A_KNEE = 4
_MOST_FOLDS = 200
_CONFIDENCE = 0.95
_STEEPER_BY = 1.05
_LEAST_NEIGHBOURS = 4
_FORMULA_FROM = 1.5

Kind = Literal["line", "knee"]


def _evaluate(parameters: np.ndarray, batches: ArrayLike) -> np.ndarray:
    """A row of values for each row of (slope, fixed, knee)."""
    slope, fixed, knee = parameters.T[..., None]
    return slope * np.maximum(np.atleast_1d(batches), knee) + fixed


def _correction(wanted: ArrayLike, batches: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The last residual fades out, so that no verdict jumps at the largest measured batch."""
    return np.interp(np.atleast_1d(wanted), np.append(batches, _FORMULA_FROM * batches[-1]), np.append(residuals, 0))


def _student(degrees: int) -> float:
    return float(stdtrit(degrees, (1 + _CONFIDENCE) / 2))


@dataclass(frozen=True)
class Curve:
    kind: Kind
    slope: float
    fixed: float
    knee: float
    batches: np.ndarray
    values: np.ndarray
    refits: np.ndarray
    """A row of (slope, fixed, knee) for each fold."""
    formula_errors: np.ndarray
    """The relative error at each batch size while it was held out."""
    following_errors: np.ndarray
    """The same if the curve follows its points."""
    follows_points: bool = False

    def _formula(self, batches: ArrayLike) -> np.ndarray:
        return _evaluate(np.array([self.slope, self.fixed, self.knee]), batches)

    @property
    def _residuals(self) -> np.ndarray:
        return self.values - self._formula(self.batches)

    @property
    def r2(self) -> float:
        return float(1 - np.mean(self._residuals**2) / self.values.var()) if np.ptp(self.values) else 1.0

    @property
    def scatter(self) -> float:
        """The relative standard deviation of the points around the formula."""
        return float(np.sqrt(np.sum((self._residuals / self.values) ** 2) / (len(self.values) - 2 - (self.knee > 0))))

    @property
    def cv_error(self) -> float:
        """The mean relative error on held-out batch sizes."""
        return float(np.mean(np.abs(self.following_errors if self.follows_points else self.formula_errors)))

    def predict(self, batches: ArrayLike) -> np.ndarray:
        return self._formula(batches) + self.follows_points * _correction(batches, self.batches, self._residuals)

    def extrapolates(self, batches: ArrayLike) -> np.ndarray:
        wanted = np.atleast_1d(batches)
        return (wanted < self.batches[0]) | (wanted > self.batches[-1])

    def coefficient_margins(self) -> np.ndarray:
        """Half the width of the 95% intervals of slope, fixed and knee."""
        return _student(len(self.refits) - 2) * np.sqrt((len(self.refits) - 1) * self.refits.var(axis=0))

    def _relative_margin(self, batch: float, value: float) -> float:
        """From the held-out errors at the nearer half of the batch sizes, since small batches are far less regular."""
        outside = self.extrapolates(batch)[0]
        errors = self.following_errors if self.follows_points and not outside else self.formula_errors
        # To hold out the first or the last point is to extrapolate, so those say little about a batch in between.
        inner = slice(None) if outside or len(errors) <= _LEAST_NEIGHBOURS else slice(1, -1)
        near = errors[inner][np.argsort(np.abs(self.batches[inner] - batch))][
            : max(len(errors) // 2, _LEAST_NEIGHBOURS)
        ]
        # Inside the range, held-out errors already hold the doubt about the coefficients. Beyond it, that grows.
        spread = (len(self.refits) - 1) * _evaluate(self.refits, batch).var() / value**2 if outside else 0
        return _student(min(len(near), len(errors) - 2)) * np.sqrt(np.mean(near**2) + spread)

    def prediction_interval(self, batches: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Where 95% of new points should lie. It is symmetric in the logarithm."""
        values = self.predict(batches)
        positive = np.where(values > 0, values, np.nan)
        margins = list(map(self._relative_margin, np.atleast_1d(batches), positive))
        factor = np.exp(np.minimum(margins, 20))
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
    held_out, corrections = predicted[fold, np.arange(len(x))], np.empty(len(x))
    for number in range(folds):
        held = fold == number
        corrections[held] = _correction(x[held], x[~held], (y - predicted[number])[~held])
    slope, fixed, knee = map(float, fitted[-1])
    return Curve(kind, slope, fixed, knee, x, y, fitted[:-1], held_out / y - 1, (held_out + corrections) / y - 1)


@dataclass(frozen=True)
class Choice:
    line: Curve
    knee: Curve | None
    best: Curve


def _both(batches: np.ndarray, values: np.ndarray) -> tuple[Curve, Curve | None]:
    enough = len(batches) >= LEAST_POINTS_FOR_A_KNEE
    return fit_curve("line", batches, values), fit_curve("knee", batches, values) if enough else None


def fit_step_time(batches: np.ndarray, seconds: np.ndarray) -> Choice:
    """The knee, and then following the points, are each taken if that lowers the held-out error.

    The formula is chosen by itself first, because it alone counts far beyond the measured batch sizes.
    """

    def better(simple: Curve, other: Curve | None) -> Curve:
        return other if other and other.cv_error < simple.cv_error - 1e-9 else simple

    line, knee = _both(batches, seconds)
    formula = better(line, knee)
    return Choice(line, knee, better(formula, replace(formula, follows_points=True)))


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
