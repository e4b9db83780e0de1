import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from rankings import BASELINE, ranked, repeats

from feedbench.presenting.figures.forecast import fig_forecast
from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.forecast import forecast_rows, network_caution, unfit_network
from feedbench.studies.advice.recommendation import decide
from feedbench.studies.advice.settings import Node
from feedbench.studies.advice.supply import supply_of
from feedbench.studies.loaders.settings import Limits

NODE = Node(accelerators=1, cores=None, python_share=0.0)
ASSUMED = Demand(920, "assumed", "ResNet-50 on an A100", own=False)
FIELD = {
    BASELINE: [500, 510, 490],
    ("lmdb", "raw-256", "threads"): [9000, 9100, 8900],
    ("lmdb", "jpeg-256-90", "threads"): [3000, 3100, 2950],
    ("folder", "original", "threads"): [1000, 1030, 970],
}


def answer(field=FIELD, demand=ASSUMED, disk_budget=None, min_psnr=None, node=NODE):
    ranking, rows = ranked(*(repeats(*each) for each in field.items()))
    found = decide(ranking, rows, demand, node, Limits(disk_budget, min_psnr))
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
    node, scaling = Node(8, 12, 0.0), {64: {"efficiency": 0.5, "basis": "fitted"}}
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


def test_a_far_slower_candidate_does_not_win_by_a_noisy_tie():
    field = FIELD | {("folder", "raw-256", "threads"): [5000, 6300, 8500]}
    ranking, _ = ranked(*(repeats(*each) for each in field.items()))
    assert ranking.loc[1, ["store", "tied_with_best"]].tolist() == ["folder", True]
    assert ranking.loc[1, "speedup_low"] > 1
    assert answer(field)["store"] == "lmdb"


def test_a_noisy_tie_does_not_hide_a_confirmed_gain():
    assert answer(FIELD | {("lmdb", "jpeg-256-90", "threads"): [600, 9000, 2000]})["encoding"] == "raw-256"


def test_a_lossless_form_without_a_gain_is_not_advised():
    found = answer(FIELD | {("folder", "original", "threads"): [400, 410, 390]})
    assert "to keep the original pixels, keep what you have" in found["sentences"][1]


def test_a_lossless_form_beyond_the_budget_is_said_to_be():
    assert "whose 100 GB exceed disk_budget" in answer(disk_budget=30e9)["sentences"][1]
    assert "disk_budget" not in answer(disk_budget=110e9)["sentences"][1]


def test_an_alternative_is_named_with_what_it_gives_up():
    assert "gives up 60%" in answer(demand=Demand(300, "assumed", "advice.demand", own=True))["sentences"][1]


@pytest.mark.parametrize(("share", "told"), [(1.0, "resolution of pictures above 256 pixels"), (0.001, "over 99% of")])
def test_shrinking_is_told_whatever_the_median_picture_loses(share, told):
    candidates = (BASELINE, ("lmdb", "jpeg-256-90", "threads"))
    ranking, rows = ranked(*(repeats(each, FIELD[each]) for each in candidates))
    found = decide(ranking.assign(pixel_share=share), rows, ASSUMED, NODE, Limits())
    assert told in found["sentences"][1]


def test_a_loader_that_would_feed_worse_than_the_baseline_is_passed_over():
    # On 4 cores the baseline gives 4 / (4 ms + 0.22 ms) = 948 samples/s, and these threads 1 / (0.91 + 0.22 ms) = 888.
    field = {BASELINE: [500, 501, 499], ("folder", "original", "threads"): [550, 551, 549]}
    node = Node(accelerators=8, cores=32, python_share=0.2)
    assert answer(field, node=node)["decision"] == "keep"
    found = answer(field | {("lmdb", "original", "torch"): [540, 541, 539]}, node=node)
    assert (found["decision"], found["engine"]) == ("convert", "torch")


def test_utilisation_on_more_cores_than_were_measured_is_marked_as_assumed():
    scaled = "assuming that the rates scale up from the 2 cores measured"
    assert scaled in answer(node=replace(NODE, cores=32))["sentences"][2]
    assert scaled not in answer()["sentences"][2]


def test_without_any_measurement_there_is_no_recommendation():
    ranking, rows = ranked(repeats(BASELINE, [500, 510]), repeats(("lmdb", "raw-256", "torch"), [900, 910]))
    found = decide(ranking.iloc[:0], rows, ASSUMED, NODE, Limits())
    assert (found["decision"], found["sentences"][1]) == ("none", "The baseline failed too.")


def test_a_profile_on_a_cpu_does_not_forecast_the_network_of_accelerators():
    scaling = {"own_model": True, "own_network": True, "device": "CPU, 1 thread"}
    assert "profiled on a CPU" in unfit_network(scaling, ASSUMED)
    assert unfit_network(scaling, Demand(9, "fitted", "your net, timed on the CPU", True)) is None
    assert unfit_network(scaling | {"device": "NVIDIA A100"}, ASSUMED) is None


def test_a_network_that_limits_the_utilisation_is_a_warning():
    scaling = {64: {"efficiency": 0.4}, 8: {"efficiency": 0.95}, 16: {"efficiency": 0.6}}
    assert "only 60% utilisation on 16 accelerators" in network_caution(scaling)
    assert network_caution({8: scaling[8]}) is None


def test_the_figure_promises_no_cores_where_the_network_is_the_limit(tmp_path):
    ranking, _ = ranked(repeats(("lmdb", "raw-256", "torch"), [9000, 9000]))
    rows = forecast_rows(ranking.iloc[0], ASSUMED, NODE, [1, 8], {8: {"efficiency": 0.5, "basis": "fitted"}})
    (tmp_path / "tables").mkdir()
    pd.DataFrame(rows).assign(role="recommended", demand_source="x").to_csv(tmp_path / "tables/forecast.csv")
    (tmp_path / "tables/forecast_check.csv").write_text("status\n")
    figure = fig_forecast(tmp_path / "tables/forecast.csv", tmp_path / "tables/forecast_check.csv")
    title = " ".join(figure.get_suptitle().split())
    assert title.endswith("50% utilisation (limit: network) and cannot reach 90% with more cores")
