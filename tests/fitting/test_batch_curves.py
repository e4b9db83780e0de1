import numpy as np
import pytest
from scipy import stats

from feedbench.fitting.batch_curves import errors_from_few_points, fit_curve, fit_memory, fit_step_time

BATCHES = np.array([2.0, 4, 8, 16, 24, 32, 48, 64, 96, 128])


def saturating(batches, noise=0.0, seed=0):
    exact = 0.004 * np.maximum(batches, 13) + 0.05
    return exact * np.exp(np.random.default_rng(seed).normal(0, noise, len(batches)))


def test_the_line_and_its_held_out_error_agree_with_scipy():
    seconds = saturating(BATCHES, 0.05)
    line, expected = fit_curve("line", BATCHES, seconds), stats.linregress(BATCHES, seconds)
    assert (line.slope, line.fixed, line.r2) == pytest.approx((expected.slope, expected.intercept, expected.rvalue**2))
    refits = [stats.linregress(np.delete(BATCHES, at), np.delete(seconds, at)) for at in range(len(BATCHES))]
    held_out = np.array([fit.slope * batch + fit.intercept for fit, batch in zip(refits, BATCHES, strict=True)])
    assert line.cv_error == pytest.approx(np.mean(np.abs(held_out / seconds - 1)))


def test_a_knee_between_two_batch_sizes_is_recovered_and_chosen():
    best = fit_step_time(BATCHES, saturating(BATCHES)).best
    assert (best.kind, best.slope, best.fixed, best.knee) == pytest.approx(("knee", 0.004, 0.05, 13))


def test_a_curve_follows_a_systematic_bend_between_its_points_and_is_the_formula_beyond():
    batches = np.arange(8.0, 200, 8)
    seconds = (0.004 * batches + 0.05) * (1 + 0.05 * np.sin(batches / 15))
    choice = fit_step_time(batches, seconds)
    best = choice.best
    assert best.cv_error < 0.4 * min(choice.line.cv_error, choice.knee.cv_error)
    assert best.predict([96, 100]) == pytest.approx([seconds[11], (seconds[11] + seconds[12]) / 2])
    assert best.predict(400) == pytest.approx(400 * best.slope + best.fixed)
    assert best.predict(192.01) == pytest.approx(seconds[-1], rel=1e-3)


def test_a_curve_does_not_follow_noise():
    batches = np.arange(8.0, 800, 8)
    assert not fit_step_time(batches, saturating(batches, 0.03)).best.follows_points


def test_a_straight_line_gets_no_knee():
    assert fit_step_time(BATCHES, 0.01 * BATCHES + 0.2).best.kind == "line"


@pytest.mark.parametrize("seed", range(8))
def test_no_knee_on_a_fine_grid_fits_better(seed):
    seconds = saturating(BATCHES, 0.15, seed)

    def squared_error(knee):
        design = np.stack([np.maximum(BATCHES, knee), np.ones(len(BATCHES))], axis=1) / seconds[:, None]
        return np.linalg.lstsq(design, np.ones(len(BATCHES)))[1][0]

    found = np.sum((fit_curve("knee", BATCHES, seconds).predict(BATCHES) / seconds - 1) ** 2)
    assert found == pytest.approx(min(map(squared_error, np.arange(1, 96.01, 0.1))), rel=1e-3)


def test_intervals_cover_about_95_percent():
    new_points, slopes = [], []
    for seed in range(300):
        curve = fit_step_time(BATCHES, saturating(BATCHES, 0.04, seed)).best
        low, high = curve.prediction_interval([40, 200])
        fresh = saturating(np.array([40, 200]), 0.04, 1000 + seed)
        new_points.append((low <= fresh) & (fresh <= high))
        slopes.append(abs(curve.slope - 0.004) <= curve.coefficient_margins()[0])
    coverage = np.array([*np.mean(new_points, axis=0), np.mean(slopes)])
    assert np.all((coverage > 0.9) & (coverage < 0.995)), coverage


def test_only_batches_outside_the_measured_ones_are_extrapolated():
    marks = fit_curve("line", BATCHES, saturating(BATCHES)).extrapolates([1, 2, 100, 128, 129])
    assert marks.tolist() == [True, False, False, False, True]


@pytest.mark.parametrize("batches", [np.arange(1.0, 11), np.array([1.0, 3, 8, 12]), 2.0 ** np.arange(6)])
def test_memory_that_the_optimizer_hides_at_small_batches_keeps_its_true_slope(batches):
    assert fit_memory(batches, np.maximum(8e9, 5.3e9 + 4e8 * batches)).best.slope == pytest.approx(4e8)


def test_thousands_of_batch_sizes_are_held_out_in_groups():
    batches = np.arange(1.0, 3001)
    curve = fit_curve("knee", batches, saturating(batches, 0.02))
    # The mean absolute value of a normal error is its deviation times √(2/π).
    assert curve.cv_error == pytest.approx(0.02 * np.sqrt(2 / np.pi), rel=0.05)


def test_more_points_predict_the_others_better_and_the_draws_are_seeded():
    batches = np.arange(2.0, 120, 2)
    errors = [errors_from_few_points(fit_step_time, batches, saturating(batches, 0.01), n, 0, 10) for n in (3, 12, 12)]
    assert np.median(errors[1]) < 0.02 < np.median(errors[0])
    assert errors[1].tolist() == errors[2].tolist()
