import math
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.optimize import nnls

from feedbench.fitting.collectives import (
    Piecewise,
    Segment,
    fit_collective,
    fit_plain_line,
    fit_segments,
    held_out_error,
)
from feedbench.fitting.rank_counts import Curve, Layout, UnpredictableError, predict, ring_factors

SIZES = 2.0 ** np.arange(2, 31)
STEPPED = Piecewise((Segment(0, 1.0, 0.1), Segment(100, 5.0, 0.01)))


def curve(ranks, nodes, alpha=1.0, beta=1.0, collective="all_reduce", **options):
    return Curve(f"log{ranks}", collective, Layout(ranks, nodes), Piecewise.line(alpha, beta), **options)


def line_of(prediction):
    (segment,) = prediction.cost.segments
    return segment.alpha_s, segment.beta_s_per_byte


def test_each_range_has_its_own_line_and_an_empty_message_is_free():
    assert STEPPED.times([0, 10, 99, 100, 1000]) == pytest.approx([0, 2, 10.9, 6, 15])
    assert [STEPPED.time(size) for size in (0, 10, 100)] == pytest.approx([0, 2, 6])


@pytest.mark.parametrize(("seconds", "size"), [(0.5, 0), (2, 10), (5.5, 45), (7, 200)])
def test_the_largest_size_within_a_time_looks_past_a_drop(seconds, size):
    assert STEPPED.largest_within(seconds) == pytest.approx(size)


def test_three_known_ranges_are_recovered():
    seconds = np.select([SIZES < 3e3, SIZES < 3e6], [2e-5 + 1e-9 * SIZES, 1e-4 + 4e-10 * SIZES], 3e-3 + 1e-10 * SIZES)
    segments = fit_segments(SIZES, seconds).segments
    assert [each.alpha_s for each in segments] == pytest.approx([2e-5, 1e-4, 3e-3])
    assert [each.beta_s_per_byte for each in segments] == pytest.approx([1e-9, 4e-10, 1e-10], rel=1e-6, abs=0)
    assert 2**11 < segments[1].from_bytes <= 2**12
    assert 2**21 < segments[2].from_bytes <= 2**22


def test_one_line_gets_no_break():
    assert len(fit_segments(SIZES, 5e-5 + 2e-10 * SIZES).segments) == 1


@pytest.mark.parametrize("seed", range(8))
def test_the_fit_equals_scipys_nonnegative_one_over_all_breaks(seed):
    sizes = 4.0 ** np.arange(1, 14)
    seconds = (1e-5 + 1e-9 * sizes) * np.repeat(np.random.default_rng(seed).lognormal(0, 1, 7), 2)[:13]
    fitted = fit_segments(sizes, seconds)
    design = np.column_stack([1e-5 / seconds, 1e-9 * sizes / seconds])
    cuts = [list(pairwise([0, *each, 13])) for each in combinations(range(1, 13), len(fitted.segments) - 1)]
    best = min(
        sum(nnls(design[a:b], np.ones(b - a))[1] ** 2 for a, b in cut) for cut in cuts if all(b - a > 2 for a, b in cut)
    )
    assert np.sum((fitted.times(sizes) / seconds - 1) ** 2) == pytest.approx(best)
    assert all(each.alpha_s >= 0 and each.beta_s_per_byte >= 0 for each in fitted.segments)


@pytest.mark.parametrize("seed", range(12))
def test_no_fit_is_chosen_that_predicts_worse_than_one_line(seed):
    sizes = 2.0 ** np.arange(10, 24)
    seconds = (3e-4 + 1e-9 * sizes) * np.random.default_rng(seed).lognormal(0, 0.2, len(sizes))
    lines = [held_out_error(sizes, seconds, fit) for fit in (fit_plain_line, partial(fit_segments, most=1))]
    assert fit_collective(sizes, seconds)[1] <= min(*lines, held_out_error(sizes, seconds)) + 1e-9


def test_real_breaks_are_still_chosen_and_two_sizes_get_a_line():
    cost, error = fit_collective(SIZES, np.where(SIZES < 3e4, 2e-5 + 1e-9 * SIZES, 1e-3 + 1e-10 * SIZES))
    assert (len(cost.segments), error < 0.2) == (2, True)
    cost, error = fit_collective(np.array([1.0, 3]), np.array([3.0, 5]))
    assert (cost.time(2), math.isnan(error)) == (pytest.approx(4), True)


def test_thousands_of_sizes_are_fitted():
    sizes = np.arange(1.0, 5001) * 100
    seconds = np.where(sizes <= 250_000, 1e-4 + 1e-9 * sizes, 1e-3 + 1e-9 * sizes)
    assert fit_segments(sizes, seconds).times([1e3, 4e5]) == pytest.approx([1.01e-4, 1.4e-3])


def test_the_held_out_error_is_of_points_that_the_fit_did_not_see():
    # The line through the other two points gives 0, 2.5 and 3.
    sizes, seconds = np.array([1.0, 2, 3]), np.array([1.0, 2, 4])
    assert held_out_error(sizes, seconds, fit_plain_line) == pytest.approx((1 + 0.25 + 0.25) / 3)
    assert math.isnan(held_out_error(sizes[:2], seconds[:2]))


def test_ring_factors():
    assert [ring_factors(ranks) for ranks in (1, 2, 4)] == [(0, 0), (2, 1), (6, 1.5)]


def test_one_rank_sends_nothing():
    assert predict([], "all_reduce", Layout(1, 1)).cost.time(1e9) == 0


def test_more_ranks_are_extrapolated_as_a_ring_and_marked():
    measured, beyond = (predict([curve(2, 2)], "all_reduce", Layout(ranks, ranks)) for ranks in (2, 8))
    assert (line_of(measured), measured.basis, measured.extrapolated) == ((1, 1), "measured", False)
    assert (line_of(beyond), beyond.basis, beyond.extrapolated) == ((7, 1.75), "fitted", True)


def test_a_count_between_two_measured_ones_is_interpolated():
    between = predict([curve(2, 2), curve(8, 8, 14, 3.5)], "all_reduce", Layout(4, 4))
    # As rings of four they are (3, 1.5) and (6, 3).
    assert line_of(between) == pytest.approx((4.5, 2.25))
    assert not between.extrapolated


def test_one_node_is_never_carried_over_to_several():
    with pytest.raises(UnpredictableError, match="multi-node log"):
        predict([curve(4, 1)], "all_reduce", Layout(4, 2))
    both = [curve(4, 1), curve(16, 4, 15, 1.875)]
    assert line_of(predict(both, "all_reduce", Layout(8, 2))) == pytest.approx((7, 1.75))
    assert predict(both, "all_reduce", Layout(2, 1)).source == "log4"


def test_another_placement_of_the_ranks_is_an_assumption():
    assert predict([curve(8, 2)], "all_reduce", Layout(8, 8)).basis == "assumed"
    assert predict([curve(8, 2)], "all_reduce", Layout(4, 1)).basis == "assumed"


def test_a_missing_all_gather_is_half_an_all_reduce_and_assumed():
    gather = predict([curve(4, 4)], "all_gather", Layout(4, 4))
    assert (line_of(gather), gather.basis) == ((0.5, 0.5), "assumed")
    with pytest.raises(UnpredictableError, match="no timings of all-reduce"):
        predict([curve(4, 4, collective="alltoall")], "all_reduce", Layout(4, 4))


def test_a_preset_only_fills_in_what_logs_lack():
    curves = [curve(4, 1), curve(8, 8, preset=True)]
    assert [predict(curves, "all_reduce", each).source for each in (Layout(8, 1), Layout(8, 2))] == ["log4", "log8"]
