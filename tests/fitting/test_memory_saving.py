import math

import numpy as np
import pytest

from feedbench.fitting.batch_curves import fit_curve, fit_step_time
from feedbench.fitting.memory_saving import best_throughput, break_even, largest_batch, paper_score, speedup, verdict

BATCHES = np.array([4.0, 8, 16, 32, 64])


def line(slope, fixed):
    return fit_curve("line", BATCHES, slope * BATCHES + fixed)


def best(seconds, limit):
    return best_throughput(fit_curve("line", BATCHES, seconds), limit)


@pytest.mark.parametrize(
    ("budget", "failure", "expected"),
    [
        (11_000, None, (100, "memory")),
        (11_099, 101, (100, "memory")),
        (11_000, 80, (79, "failure")),
        (3_000, None, (20, "memory")),  # Although 64 ran.
        (900, None, (0, "memory")),
        (None, 80, (64, "largest success")),
    ],
)
def test_the_largest_batch_follows_the_memory_and_the_failures(budget, failure, expected):
    limit = largest_batch(line(100, 1000), budget, 64, failure)
    assert (limit.batch, limit.cause) == expected


def test_memory_that_does_not_grow_promises_no_larger_batch():
    assert largest_batch(line(0, 1000), 5000, 64, None).batch == 64
    assert largest_batch(line(0, 1000), 500, 64, None).batch == 0


def test_the_best_throughput_is_at_the_largest_batch():
    found = best(0.01 * BATCHES + 0.25, 100)
    assert (found.batch, found.samples_per_s, found.basis, found.extrapolated) == pytest.approx(
        (100, 80, "fitted", True)
    )


def test_a_throughput_that_falls_again_keeps_its_measured_peak():
    found = best(BATCHES / [50, 80, 100, 90, 60], 500)
    assert (found.batch, found.samples_per_s, found.basis) == pytest.approx((16, 100, "measured"))


def test_a_poor_curve_gives_way_to_the_points_on_both_sides_of_the_limit():
    found = best([1, 3, 1.5, 2, 2.2], 48)
    assert (found.batch, found.samples_per_s, found.basis) == pytest.approx((48, 48 / 2.1, "measured"))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ((1.11, 0.46, 2.67), "undecided"),
        ((0.9, 0.7, 1.1), "undecided"),
        ((1.2, math.nan, math.nan), "undecided"),
        ((1.08, 1.01, 1.15), "pays"),
        ((math.inf, math.nan, math.nan), "pays"),
        ((0.8, 0.7, 0.95), "does not pay"),
        ((0, math.nan, math.nan), "does not pay"),
    ],
)
def test_only_the_interval_gives_a_verdict(found, expected):
    assert verdict(*found) == expected


def test_two_equal_methods_are_seldom_told_apart():
    def noisy(random):
        seconds = (0.001 * BATCHES + 0.005) * random.lognormal(0, 0.08, len(BATCHES))
        return best_throughput(fit_step_time(BATCHES, seconds).best, 40)

    verdicts = [verdict(*speedup(noisy(random), noisy(random))) for random in map(np.random.default_rng, range(200))]
    assert verdicts.count("undecided") >= 190


def test_a_method_that_alone_fits_pays_without_bound():
    fits, too_large = best(0.01 * BATCHES + 0.25, 10), best(0.01 * BATCHES + 0.25, 0)
    assert (speedup(fits, too_large)[0], speedup(too_large, fits)[0]) == (math.inf, 0)


@pytest.mark.parametrize(("per_sample_s", "pays"), [(0.0115, True), (0.0125, False)])
def test_the_papers_rule_agrees_with_the_throughputs_when_the_fixed_costs_are_equal(per_sample_s, pays):
    reference = (line(0.01, 0.25), line(100, 1000))
    score, point = paper_score(line(per_sample_s, 0.25), line(20, 1000), *reference), break_even(*reference, 11_000)
    assert (score, point) == pytest.approx((80 / (per_sample_s - 0.01), 40_000))
    ratio = speedup(best(per_sample_s * BATCHES + 0.25, 500), best(0.01 * BATCHES + 0.25, 100))[0]
    assert (score > point) == (ratio > 1) == pays
