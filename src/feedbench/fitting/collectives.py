"""The time of a collective as α + β·bytes, with its own α and β in each of up to three size ranges."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

MAX_SEGMENTS = 3
LEAST_SIZES_PER_SEGMENT = 3
_MOST_BREAKS_TRIED = 300
_FOLDS = 30
# Timings are not more exact than this, so no break is made to gain less.
_NOISE = 0.005


@dataclass(frozen=True)
class Segment:
    from_bytes: float
    alpha_s: float
    beta_s_per_byte: float


@dataclass(frozen=True)
class Piecewise:
    """Each segment holds from its own size up to the next one's. The first starts at 0."""

    segments: tuple[Segment, ...]

    @classmethod
    def line(cls, alpha_s: float, beta_s_per_byte: float) -> "Piecewise":
        return cls((Segment(0, alpha_s, beta_s_per_byte),))

    def segment_at(self, size: float) -> Segment:
        return next(segment for segment in reversed(self.segments) if segment.from_bytes <= size)

    def ranges(self) -> list[tuple[Segment, float]]:
        """Each segment with the size at which it ends."""
        return list(zip(self.segments, [*(each.from_bytes for each in self.segments[1:]), math.inf], strict=True))

    def time(self, size: float) -> float:
        """An empty message is not sent, and takes no time."""
        segment = self.segment_at(size)
        return segment.alpha_s + segment.beta_s_per_byte * size if size else 0.0

    def times(self, sizes: ArrayLike) -> np.ndarray:
        sizes = np.asarray(sizes, float)
        starts, alphas, betas = np.array([(s.from_bytes, s.alpha_s, s.beta_s_per_byte) for s in self.segments]).T
        chosen = np.searchsorted(starts, sizes, side="right") - 1
        return np.where(sizes > 0, alphas[chosen] + betas[chosen] * sizes, 0.0)

    def largest_within(self, seconds: float) -> float:
        """The largest size that takes at most so long. The time may drop at a break, so every range is tried."""
        for segment, end in reversed(self.ranges()):
            spare = seconds - segment.alpha_s
            size = spare / segment.beta_s_per_byte if segment.beta_s_per_byte else math.inf
            if spare >= 0 and size >= segment.from_bytes:
                return min(size, end - 1)
        return 0.0

    def scaled(self, alpha: float, beta: float) -> "Piecewise":
        return Piecewise(
            tuple(Segment(each.from_bytes, each.alpha_s * alpha, each.beta_s_per_byte * beta) for each in self.segments)
        )

    def __add__(self, other: "Piecewise") -> "Piecewise":
        starts = sorted({each.from_bytes for each in self.segments + other.segments})
        pairs = ((start, self.segment_at(start), other.segment_at(start)) for start in starts)
        return Piecewise(
            tuple(Segment(at, a.alpha_s + b.alpha_s, a.beta_s_per_byte + b.beta_s_per_byte) for at, a, b in pairs)
        )


def _best_lines(sums: np.ndarray) -> np.ndarray:
    """α, β and the squared relative error of the best non-negative line, for many ranges of sizes at once.

    With u = 1/time and v = size/time, `sums` holds those of 1, u, v, u², uv and v². The optimum is the free one
    where that is non-negative, and else lies on the better of the two axes.
    """
    count, u, v, uu, uv, vv = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        determinant = uu * vv - uv**2
        alpha, beta = (u * vv - v * uv) / determinant, (v * uu - u * uv) / determinant
        free = (determinant > 1e-12 * uu * vv) & (alpha >= 0) & (beta >= 0)
        flat = u**2 / uu > v**2 / vv + 1e-12
        alpha = np.where(free, alpha, np.where(flat, u / uu, 0))
        beta = np.where(free, beta, np.where(flat, 0, v / vv))
        return np.array([alpha, beta, np.maximum(count - alpha * u - beta * v, 0)])


def _break_between(below: float, above: float, lower: np.ndarray, upper: np.ndarray) -> int:
    """Where two lines cross, if that is between the two measured sizes; else midway on a logarithmic scale."""
    crossing = (upper[0] - lower[0]) / (lower[1] - upper[1]) if lower[1] != upper[1] else math.inf
    return math.floor(crossing if below < crossing < above else math.sqrt(below * above)) + 1


def fit_segments(sizes: np.ndarray, seconds: np.ndarray, most: int = MAX_SEGMENTS) -> Piecewise:
    """The least squared relative error over all breaks. Sizes ascend and differ; sizes and times are positive.

    Schwarz's criterion decides whether a further segment earns its three parameters.
    """
    count = len(sizes)
    u, v = 1 / seconds, sizes / seconds
    firsts = np.unique(np.linspace(0, count, _MOST_BREAKS_TRIED, endpoint=False).astype(int))
    groups = np.add.reduceat(np.array([np.ones(count), u, v, u * u, u * v, v * v]), firsts, axis=1)
    # Summed afresh from each first group: differences of running sums would lose the digits of the long times.
    sums = np.cumsum(np.triu(np.repeat(groups[:, None, :], len(firsts), axis=1)), axis=2)
    lines = _best_lines(sums)
    error = np.where(sums[0] >= min(LEAST_SIZES_PER_SEGMENT, count), lines[2], np.inf)

    def schwarz(squared_error: float, segments: int) -> float:
        return count * math.log(max(squared_error / count, _NOISE**2)) + 3 * segments * math.log(count)

    best, starts = error[0], [[0]] * len(firsts)
    options = [(schwarz(best[-1], 1), starts[-1])]
    for segments in range(2, min(most, count // LEAST_SIZES_PER_SEGMENT) + 1):
        totals = best[:-1, None] + error[1:]
        best, starts = totals.min(axis=0), [[*starts[last], last + 1] for last in totals.argmin(axis=0)]
        options.append((schwarz(best[-1], segments), starts[-1]))
    chosen = min(options)[1]
    fitted = [lines[:2, first, end - 1] for first, end in pairwise([*chosen, len(firsts)])]
    breaks = [
        _break_between(sizes[firsts[group] - 1], sizes[firsts[group]], *neighbours)
        for group, neighbours in zip(chosen[1:], pairwise(fitted), strict=True)
    ]
    return Piecewise(tuple(Segment(at, *map(float, line)) for at, line in zip([0, *breaks], fitted, strict=True)))


def fit_plain_line(sizes: np.ndarray, seconds: np.ndarray) -> Piecewise:
    """Ordinary least squares, for comparison. Its α may be negative."""
    beta, alpha = np.polyfit(sizes, seconds, 1)
    return Piecewise.line(float(alpha), float(beta))


def held_out_error(
    sizes: np.ndarray, seconds: np.ndarray, fit: Callable[[np.ndarray, np.ndarray], Piecewise] = fit_segments
) -> float:
    """The mean relative error at sizes that the fit did not see; it chooses its breaks and their number without them.

    Each size is held out once, in at most 30 interleaved folds. NaN with fewer than three sizes.
    """
    if len(sizes) < 3:
        return math.nan
    folds = np.arange(len(sizes)) % _FOLDS
    predicted = np.empty(len(sizes))
    for fold in np.unique(folds):
        held = folds == fold
        predicted[held] = fit(sizes[~held], seconds[~held]).times(sizes[held])
    return float(np.mean(np.abs(predicted / seconds - 1)))


def fit_collective(sizes: np.ndarray, seconds: np.ndarray) -> tuple[Piecewise, float]:
    """The form that predicts held-out sizes best, and its error. Of forms that do as well, the simplest.

    The plain line takes part where neither of its coefficients is negative.
    """
    fits: list[Callable[[np.ndarray, np.ndarray], Piecewise]]
    fits = [partial(fit_segments, most=most) for most in range(1, MAX_SEGMENTS + 1)]
    (line,) = fit_plain_line(sizes, seconds).segments
    if min(line.alpha_s, line.beta_s_per_byte) >= 0:
        fits.insert(1, fit_plain_line)
    errors = np.array([held_out_error(sizes, seconds, fit) for fit in fits])
    # With too few sizes to hold one out, no error compares, and the first is taken.
    chosen = int(np.argmax(errors <= errors.min() + 1e-9))
    return fits[chosen](sizes, seconds), float(errors[chosen])
