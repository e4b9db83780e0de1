import math

import numpy as np
import pytest
from rankings import BASELINE, ranked, repeats

from feedbench.fitting.loaders import fit_batch_time, fit_worker_scaling, held_out_error
from feedbench.studies.loaders.cautions import cautions
from feedbench.studies.loaders.finalists import choose
from feedbench.studies.loaders.settings import Limits
from feedbench.studies.loaders.trial import Sweep, next_setting

RAW, JPEG = ("lmdb", "raw-256", "threads"), ("lmdb", "jpeg-256-90", "threads")


def settings_tried(staged, rate, slow_spell=None):
    sweep, rows = Sweep([1, 2, 4], [64, 32], ["warm"], 1, 1.0, staged=staged, usual_workers=2), []
    while setting := next_setting(sweep, rows):
        measured = rate[setting[0]] / (2 if len(rows) == slow_spell else 1)
        rows.append({"workers": setting[0], "batch_size": setting[1], "samples_per_s": measured, "status": "ok"})
    return [(row["workers"], row["batch_size"]) for row in rows]


def test_tuning_tries_other_batch_sizes_with_the_fewest_workers_that_are_as_fast():
    assert settings_tried(True, {1: 50, 2: 99, 4: 100}) == [(1, 64), (2, 64), (4, 64), (2, 32)]


@pytest.mark.parametrize(("rate", "slow_spell", "winner"), [(100, 1, 2), (50, None, 1)])
def test_fewer_workers_than_cores_must_win_twice(rate, slow_spell, winner):
    tried = settings_tried(True, {1: 50, 2: rate, 4: 40}, slow_spell)
    assert tried == [(1, 64), (2, 64), (4, 64), (2, 64), (winner, 32)]


def test_the_grid_tries_everything():
    assert len(set(settings_tried(False, {1: 50, 2: 99, 4: 100}))) == 6


def test_finalists_are_the_fastest_and_the_best_of_each_encoding_and_engine():
    rates = {
        BASELINE: 500,
        RAW: 9000,
        ("hdf5_packed", "raw-256", "threads"): 8900,
        ("hdf5", "raw-256", "threads"): 6000,
        ("lmdb", "raw-256", "torch"): 5000,
        JPEG: 3000,
        ("lmdb", "jpeg-256-90", "torch"): 2000,
    }
    ranking, _ = ranked(*(repeats(each, [rate], "screen") for each, rate in rates.items()))
    chosen = choose(ranking, 1, Limits())
    assert sorted(chosen["samples_per_s"]) == pytest.approx([500, 3000, 5000, 8900])


def test_pairing_cancels_a_slow_round():
    ranking, _ = ranked(
        repeats(BASELINE, [500, 250, 500]), repeats(RAW, [5000, 2500, 5000]), repeats(JPEG, [4500, 2250, 4500])
    )
    assert ranking.loc[0, ["speedup", "speedup_low", "speedup_high"]].tolist() == pytest.approx([10, 10, 10])
    assert ranking["tied_with_best"].tolist() == [True, False, False]
    assert ranking["unstable"].all()


def test_confirmed_rates_replace_a_lucky_screening():
    ranking, _ = ranked(repeats(RAW, [9999], "screen"), repeats(RAW, [100, 110, 120]))
    assert ranking.loc[0, ["stage", "samples_per_s"]].tolist() == ["confirm", pytest.approx(110)]


def test_a_screened_rate_is_set_beside_the_baselines_screened_rate():
    drifted = repeats(BASELINE, [500], "screen"), repeats(BASELINE, [250, 250]), repeats(JPEG, [1000], "screen")
    ranking, _ = ranked(*drifted)
    assert ranking["speedup"].tolist() == pytest.approx([1, 2])


def test_cold_rates_decide_only_for_what_does_not_fit_in_memory():
    groups = [
        repeats(each, [rate], "screen", cache)
        for each, warm, cold in ((RAW, 9000, 800), (JPEG, 3000, 2500))
        for rate, cache in ((warm, "warm"), (cold, "cold"))
    ]
    ranking, _ = ranked(*groups, memory_bytes=64e9)
    assert ranking[["encoding", "page_cache"]].to_numpy().tolist() == [["jpeg-256-90", "warm"], ["raw-256", "cold"]]


def test_other_hardware_a_file_server_and_a_missing_cold_rate_are_warned_of():
    ranking, rows = ranked(repeats(BASELINE, [500, 510], page_cache="cold"), repeats(RAW, [900, 910]), memory_bytes=1e9)
    assert len(list(cautions(rows, ranking, ["warm"]))) == 1
    rows.loc[rows["store"] == "source", ["cpu", "file_system", "mount"]] = ["other", "nfs4", "/data"]
    text = " ".join(cautions(rows, ranking, ["warm"]))
    for part in (
        "different hardware",
        "nfs4 server",
        "only warm rates",
        "stores are on / and the source is on /data",
    ):
        assert part in text


def test_the_batch_time_line_is_recovered():
    sizes = np.array([16.0, 32, 64, 128])
    line = fit_batch_time(sizes, 0.001 * sizes + 0.004)
    assert (line.per_sample_s, line.fixed_s) == pytest.approx((0.001, 0.004))
    assert held_out_error(fit_batch_time, sizes, 0.001 * sizes + 0.004) == pytest.approx(0, abs=1e-9)


def test_saturation_is_found_only_where_it_was_reached():
    workers = np.array([1.0, 2, 4, 8, 16])
    assert fit_worker_scaling(workers, np.minimum(100 * workers, 550)).saturation_workers == pytest.approx(5.5)
    assert fit_worker_scaling(workers, 100 * workers).ceiling == math.inf


def test_held_out_error_is_worked_on_the_other_points():
    # Only the point at 4 workers shows the ceiling. Without it the line predicts 400 for a measured 250.
    error = held_out_error(fit_worker_scaling, np.array([1.0, 2, 4]), np.array([100.0, 200, 250]))
    assert error == pytest.approx(150 / 250 / 3)


def test_a_finalist_that_crashed_in_a_round_is_not_confirmed():
    crashed = [repeats(RAW, [1, 1, 1])[2] | {"status": "crashed with SIGSEGV"}]
    ranking, _ = ranked(repeats(RAW, [9000], "tune"), repeats(RAW, [9000, 9100]), crashed, repeats(JPEG, [30, 31, 32]))
    assert ranking[["encoding", "stage"]].to_numpy().tolist() == [["jpeg-256-90", "confirm"], ["raw-256", "tune"]]
