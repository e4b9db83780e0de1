import json
import math

import pytest
from standings import BASELINE, ranked, repeats

from feedbench.advice.demand import Demand
from feedbench.advice.forecast import forecast_rows
from feedbench.advice.recommendation import decide
from feedbench.advice.supply import supply_of

NODE = {"accelerators": 1, "cores": None, "python_share": 0.0}
ASSUMED = Demand(920, "assumed", "ResNet-50 on an A100", own=False)
FIELD = {
    BASELINE: [500, 510, 490],
    ("lmdb", "raw-256", "threads"): [9000, 9100, 8900],
    ("lmdb", "jpeg-256-90", "threads"): [3000, 3100, 2950],
    ("folder", "original", "threads"): [1000, 1030, 970],
}


def answer(field=FIELD, demand=ASSUMED, disk_budget=None, min_psnr=None):
    ranking, rows = ranked(*(repeats(*each) for each in field.items()))
    found = decide(ranking, rows, demand, NODE, {"disk_budget": disk_budget, "min_psnr": min_psnr})
    return json.loads(json.dumps(found, allow_nan=False))


def test_the_fastest_is_recommended_with_its_price_and_the_lossless_choice():
    found = answer()
    assert [found[key] for key in ("store", "encoding", "workers", "batch_size")] == ["lmdb", "raw-256", 2, 64]
    assert found["speedup_interval"][0] < found["speedup"] == pytest.approx(18)
    assert found["keeps_pixels"]["store"] == "folder"
    assert len(found["sentences"]) == 3
    assert "gives up 60% of a median picture's pixels; to keep the original pixels, use folder" in found["sentences"][1]
    assert "100% utilisation, against 54% today" in found["sentences"][2]


def test_among_tied_candidates_the_smallest_and_then_the_simplest_wins():
    tied = {
        ("lmdb", "jpeg-256-90", "threads"): [9300, 8600, 8900],
        ("folder", "jpeg-256-90", "threads"): [8700, 9300, 8800],
    }
    found = answer(FIELD | tied)
    assert (found["store"], found["encoding"]) == ("folder", "jpeg-256-90")


@pytest.mark.parametrize(
    ("limits", "encoding"),
    [({"disk_budget": 110e9}, "jpeg-256-90"), ({"disk_budget": 110e9, "min_psnr": 40}, "original")],
)
def test_the_limits_hold(limits, encoding):
    assert answer(**limits)["encoding"] == encoding


@pytest.mark.parametrize(
    ("limits", "binding"),
    [({"disk_budget": 1e9}, "disk_budget"), ({"disk_budget": 30e9, "min_psnr": 40}, "disk_budget and min_psnr")],
)
def test_the_limit_that_binds_is_named(limits, binding):
    found = answer(**limits)
    assert (found["decision"], found["binding_limit"], found["store"]) == ("none", binding, "source")
    assert f"{binding} bind" in found["sentences"][0]


def test_a_baseline_that_keeps_up_is_kept_only_for_the_users_own_demand():
    assert answer(demand=Demand(300, "assumed", "advice.demand", own=True))["sentences"][0].startswith(
        "Keep what you have"
    )
    assert answer(demand=Demand(300, "assumed", "a preset", own=False))["decision"] == "convert"


def test_a_gain_that_is_not_confirmed_is_not_recommended():
    found = answer({BASELINE: [500, 560, 480], ("folder", "original", "threads"): [560, 520, 530]})
    assert (found["decision"], found["store"]) == ("keep", "source")


def test_the_forecast_names_the_limit_at_each_count():
    ranking, _ = ranked(repeats(("lmdb", "raw-256", "torch"), [1000, 1000]))
    node, scaling = {"accelerators": 8, "cores": 12, "python_share": 0.0}, {64: {"efficiency": 0.5, "basis": "fitted"}}
    rows = list(forecast_rows(ranking.iloc[0], Demand(1000, "assumed", "", True), node, [1, 8, 64], scaling))
    # A core gives 500 samples/s, so a node gives 6,000.
    assert [row["limit"] for row in rows] == ["compute", "loader", "network"]
    assert [row["utilisation"] for row in rows] == pytest.approx([1, 0.75, 0.5])
    assert [row["loader_samples_per_s"] for row in rows] == pytest.approx([6000, 6000, 48000])
    assert rows[1]["cores_needed_per_accelerator"] == pytest.approx(1.8, abs=0.11)
    assert [(row["loader_basis"], row["network_basis"]) for row in rows[1:]] == [
        ("assumed", "not modelled"),
        ("assumed", "fitted"),
    ]


def test_more_cores_do_not_help_a_loader_that_waits_for_the_disk():
    ranking, _ = ranked(repeats(("lmdb", "raw-256", "torch"), [400, 400], page_cache="cold"))
    supply = supply_of({**ranking.iloc[0], "cpu_s_per_sample": 1e-4})
    assert supply.rate(64, 4, 0) == pytest.approx(100)
    assert supply.cores_for(900, 4, 0) == math.inf


def test_a_loader_that_saturated_below_the_cores_is_not_scaled_up():
    ranking, _ = ranked(repeats(("lmdb", "raw-256", "torch"), [1000, 1000]))
    supply = supply_of({**ranking.iloc[0], "cores": 64})
    assert (supply.rate(64, 1, 0), supply.rate(8, 8, 0)) == pytest.approx((1000, 500))


def test_a_noisy_tie_does_not_hide_a_confirmed_gain():
    assert answer(FIELD | {("lmdb", "jpeg-256-90", "threads"): [600, 9000, 2000]})["encoding"] == "raw-256"
