import math

import numpy as np
import pytest
from scipy import stats

from feedbench.measuring.intervals import estimate, rate_of, ratio_of


def test_the_interval_is_students_on_the_logarithms():
    values = [90, 100, 104, 130]
    found = estimate(values)
    assert found.median == pytest.approx(102)
    assert (found.low, found.high) == pytest.approx(np.exp(stats.ttest_1samp(np.log(values), 0).confidence_interval()))


def test_the_interval_covers_the_true_median_19_times_in_20():
    runs = [estimate(values) for values in np.random.default_rng(0).lognormal(math.log(50), 0.2, (2000, 3))]
    assert np.mean([run.low <= 50 <= run.high for run in runs]) == pytest.approx(0.95, abs=0.015)


def test_one_value_has_no_interval():
    alone = estimate([7])
    assert alone.median == pytest.approx(7)
    assert math.isnan(alone.low)
    assert not alone.unstable


def test_the_interval_holds_the_median_of_skewed_values():
    found = estimate([1] * 51 + [100] * 49)
    assert found.low <= found.median == 1


def test_scatter_makes_a_run_unstable():
    steady, scattered = estimate([99, 100, 101]), estimate([80, 110, 150])
    assert (steady.unstable, scattered.unstable) == (False, True)


def turns(*seconds, samples=100):
    return [{"samples": samples, "seconds": each} for each in seconds]


def test_a_stall_counts_with_its_whole_length():
    stalling, steady = turns(0.1, 0.1, 0.1, 1.7), turns(0.25, 0.25, 0.25, 0.25, 9, samples=50)
    assert rate_of(stalling).median == pytest.approx(400 / 2)
    assert ratio_of(stalling, steady).median == pytest.approx(1)


def test_a_round_that_was_slow_for_both_leaves_no_doubt_of_their_ratio():
    ratio = ratio_of(turns(1, 3, 1), turns(2, 6, 2))
    assert (ratio.low, ratio.median, ratio.high) == pytest.approx((2, 2, 2))


def test_the_interval_of_a_rate_covers_the_true_one_19_times_in_20():
    rates = [rate_of(turns(*each)) for each in np.random.default_rng(0).gamma(16, 1 / 16, (2000, 8))]
    assert np.mean([rate.low <= 100 <= rate.high for rate in rates]) == pytest.approx(0.95, abs=0.015)
