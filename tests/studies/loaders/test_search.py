import math

import numpy as np
import pytest
from rankings import BASELINE, ranked, repeats

from feedbench.fitting.loaders import fit_batch_time, fit_worker_scaling, held_out_error
from feedbench.loading.engines import ENGINES, store_engines
from feedbench.loading.stores import STORES
from feedbench.studies.loaders.cautions import cautions
from feedbench.studies.loaders.decisions import best_setting, by_setting, open_settings, widest_interval, worker_cap
from feedbench.studies.loaders.factors import screened_candidates, screened_pairs
from feedbench.studies.loaders.finalists import choose, with_combinations
from feedbench.studies.loaders.results import bottlenecks, fit_rows
from feedbench.studies.loaders.settings import FinalistRules, Limits
from feedbench.studies.loaders.trial import CANDIDATE

RAW, JPEG = ("lmdb", "raw-256", "threads"), ("lmdb", "jpeg-256-90", "threads")
ENCODINGS = ("original", "jpeg-256-90", "raw-256")


def tuning(rates, **more):
    return [row for workers, own in rates.items() for row in repeats(RAW, own, "tune", workers=workers, **more)]


@pytest.mark.parametrize(
    ("rates", "free_cores", "best", "capped", "undecided"),
    [
        ({2: [100, 102, 98], 1: [50, 52, 49], 3: [101, 100, 100]}, 2, 2, False, []),
        ({2: [100, 102, 98], 1: [50, 52, 49], 3: [120, 121, 119]}, 2, 3, False, []),
        # One worker leads, but within the noise.
        ({2: [100, 40, 60], 1: [70, 75, 72]}, 2, 2, False, [2, 1]),
        ({2: [100, 102, 98], 1: [50, 52, 49], 3: [130, 95, 110]}, 2, 2, False, [2, 3]),
        ({2: [100, 102, 98], 1: [100, 101, 99]}, 2, 1, True, []),
        ({2: [80, 82, 78], 1: [100, 101, 99]}, 2, 1, True, []),
        # Another program held the second core, so nothing is known about it.
        ({2: [80, 82, 78], 1: [100, 101, 99]}, 1, 2, False, [2, 1]),
        ({1: [100, 101, 99]}, 2, 1, False, []),
    ],
)
def test_a_worker_count_loses_only_outside_the_noise_and_on_free_cores(rates, free_cores, best, capped, undecided):
    rows = tuning(rates, free_cores=free_cores)
    turns = by_setting(rows)
    assert (best_setting(turns, 2), bool(worker_cap(turns, 2))) == ((best, 64), capped)
    assert [workers for workers, _ in open_settings(turns, 2)] == undecided
    assert ranked(rows)[0].loc[0, ["workers", "worker_cap"]].tolist() == [best, capped]


@pytest.mark.parametrize(("two", "shown"), [([100, 101, 99], True), ([60, 190, 95], False)])
def test_an_early_saturation_is_reported_only_outside_the_noise(two, shown):
    (fit,) = fit_rows(ranked(tuning({2: two, 1: [100, 101, 99], 3: two}))[1])
    assert (fit["saturation_workers"] > 0) == shown


def test_a_cap_lies_where_the_gains_end():
    rates = {8: [400, 402, 398], 1: [100, 101, 99], 2: [200, 201, 199], 4: [399, 403, 400]}
    assert worker_cap(by_setting(tuning(rates, free_cores=8)), 8) == (4, 64)


def test_confirming_waits_for_the_speed_ups_and_for_ties_but_not_for_a_clear_loser_against_the_best():
    def widest(second):
        rates = {BASELINE: [10, 10, 10], RAW: [100, 100, 100], JPEG: second}
        return widest_interval({names: repeats(names, own) for names, own in rates.items()}, BASELINE)

    # Student's t for two degrees of freedom is 4.303, and these logarithms scatter by 0.02.
    half_width = math.exp(4.303 * 0.02 / math.sqrt(3)) - 1
    assert widest(50 * np.exp([-0.02, 0, 0.02])) == pytest.approx(half_width, rel=1e-3)
    assert widest(99 * np.exp([-0.02, 0, 0.02])) == pytest.approx(half_width / 0.75, rel=1e-3)


def field_of(pairs):
    return [(store, name, engine) for store, name in pairs for engine in store_engines(store)]


@pytest.mark.parametrize("absent", [(), ("hdf5_packed",)])
def test_each_store_encoding_and_engine_is_screened_and_little_else(absent):
    pairs = [(store, name) for name in ENCODINGS for store in STORES]
    screened = screened_candidates(field_of(screened_pairs(pairs, absent, ENGINES)))
    assert [set(column) for column in zip(*screened, strict=True)] == [set(STORES), set(ENCODINGS), set(ENGINES)]
    assert len(screened) <= len(STORES) + len(ENCODINGS) + len(ENGINES) - 1
    assert ("lmdb" if absent else "hdf5_packed", "raw-256", "threads") in screened


def finalists(rates, count=1, field=(), augment_share=0, gil_share=0, **rules):
    ranking, rows = ranked(*(repeats(each, [rate], "screen", gil_share=gil_share) for each, rate in rates.items()))
    chosen = choose(
        with_combinations(ranking, rows, field), FinalistRules(count, Limits(), 224, **rules), augment_share
    )
    return set(chosen[CANDIDATE].itertuples(index=False, name=None))


SCREENED = {
    BASELINE: 500,
    ("hdf5_packed", "original", "threads"): 1500,
    ("hdf5_packed", "jpeg-256-90", "threads"): 3000,
    ("hdf5_packed", "raw-256", "threads"): 9000,
    ("hdf5_packed", "jpeg-256-90", "torch"): 2000,
}
FIELD = field_of((store, name) for store in ("hdf5_packed", "lmdb", "hdf5") for name in ENCODINGS)


def test_finalists_are_the_best_of_each_kind_of_copy_and_each_engine_gets_its_best_encoding():
    rivals = set(finalists(SCREENED | {JPEG: 3050}, field=FIELD)) - set(SCREENED)
    assert rivals == {("hdf5_packed", "raw-256", "torch")}


def test_a_store_that_wins_clearly_is_tried_with_the_other_encodings_and_an_untried_one_never():
    chosen = finalists(SCREENED | {JPEG: 6000}, field=FIELD)
    assert chosen == {BASELINE, ("lmdb", "raw-256", "torch"), *(("lmdb", name, "threads") for name in ENCODINGS)}


@pytest.mark.parametrize(("rate", "tuned"), [(1000, False), (2500, True)])
def test_an_engine_that_clearly_loses_is_not_tuned(rate, tuned):
    rival = ("ffcv", "jpeg-256-90", "ffcv")
    assert (rival in finalists(SCREENED | {rival: rate}, rival_share=0.6)) == tuned


@pytest.mark.parametrize(("share", "engine"), [(0.4, "torch"), (0.03, "threads"), (math.nan, "threads")])
def test_only_a_real_augmentation_of_the_users_own_makes_processes_the_finalists(share, engine):
    chosen = finalists(SCREENED, field=FIELD, augment_share=share, adds_augmentation=True)
    assert chosen >= {("hdf5_packed", name, engine) for name in ENCODINGS}


@pytest.mark.parametrize("gil_share", [0, 1])
def test_slower_processes_are_kept_in_reserve_only_for_threads_that_run_python(gil_share):
    chosen = finalists(SCREENED, gil_share=gil_share, rival_share=0.75)
    assert (("hdf5_packed", "jpeg-256-90", "torch") in chosen) == bool(gil_share)


def test_a_candidate_that_was_screened_later_is_levelled_by_the_baseline_beside_it():
    earlier = (
        repeats(each, [rate], "screen", baseline_samples_per_s=500) for each, rate in ((BASELINE, 500), (RAW, 4000))
    )
    ranking, _ = ranked(*earlier, repeats(JPEG, [3000], "screen", baseline_samples_per_s=250))
    assert ranking[["samples_per_s", "speedup"]].to_numpy() == pytest.approx(
        np.array([[3000, 12], [4000, 8], [500, 1]])
    )


def test_a_cold_rate_is_never_divided_by_a_warm_one():
    warm, cold = (
        (repeats(BASELINE, [500, 500]), repeats(RAW, [9000, 9000])),
        repeats(RAW, [800, 800], page_cache="cold"),
    )
    ranking, rows = ranked(*warm, cold, memory_bytes=1e9)
    assert ranking.loc[0, ["samples_per_s", "speedup"]].tolist() == pytest.approx([800, 18])
    text = " ".join(cautions(rows, ranking, ["warm", "cold"]))
    assert "could not be emptied for baseline (imagefolder)" in text
    assert "between their warm rates" in text

    ranking, _ = ranked(*warm, cold, repeats(BASELINE, [200, 200], page_cache="cold"), memory_bytes=1e9)
    assert ranking.loc[0, ["speedup", "speedup_cache"]].tolist() == [pytest.approx(4), "cold"]
    assert math.isnan(ranked(warm[0], cold, memory_bytes=1e9)[0].loc[0, "speedup"])


def test_a_busy_machine_is_warned_of():
    ranking, rows = ranked(repeats(RAW, [900, 910], free_cores=1.1))
    assert "only 1.1 of 2 cores" in " ".join(cautions(rows, ranking, ["warm"]))


@pytest.mark.parametrize(("slowness", "steps"), [(1, [0.001, 0.002, 0, 0.001]), (9, [0.004 / 3, 0.008 / 3, 0, 0])])
def test_the_steps_add_up_to_the_rows_processor_time(slowness, steps):
    ranking, _ = ranked(repeats(RAW, [500, 500]))
    profile = dict(zip(CANDIDATE, RAW, strict=True), read_s=slowness / 1e3, decode_s=slowness / 500, transform_s=0)
    table = bottlenecks(ranking, [profile])
    assert table.loc[0, ["read_s", "decode_s", "transform_s", "hand_over_s"]].tolist() == pytest.approx(steps)


def test_pairing_cancels_a_slow_round():
    ranking, _ = ranked(
        repeats(BASELINE, [500, 250, 500]), repeats(RAW, [5000, 2500, 5000]), repeats(JPEG, [4500, 2250, 4500])
    )
    assert ranking.loc[0, ["speedup", "speedup_low", "speedup_high"]].tolist() == pytest.approx([10, 10, 10])
    assert ranking["tied_with_best"].tolist() == [True, False, False]
    assert ranking["unstable"].all()


def test_confirmed_rates_replace_a_lucky_screening():
    ranking, _ = ranked(repeats(RAW, [9999], "screen"), repeats(RAW, [100, 110, 121]))
    assert ranking.loc[0, ["stage", "samples_per_s"]].tolist() == [
        "confirm",
        pytest.approx(3 / (1 / 100 + 1 / 110 + 1 / 121)),
    ]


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
