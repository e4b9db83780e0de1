"""The choice with `advice.goal: fastest`, and the sentences that every goal shares."""

from dataclasses import replace
from functools import partial

import pytest
from answers import FIELD, NODE, advise
from rankings import BASELINE, ranked, repeats

from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.settings import Node

answer = partial(advise, goal="fastest")


def test_the_fastest_is_recommended_with_its_price_and_the_lossless_choice():
    found = answer()
    assert [found[key] for key in ("store", "encoding", "workers", "batch_size")] == ["lmdb", "raw-256", 2, 64]
    assert found["speedup_interval"][0] < found["speedup"] == pytest.approx(18, abs=0.01)
    assert found["keeps_pixels"]["store"] == "folder"
    assert len(found["sentences"]) == 3
    assert "gives up 60% of a median picture's pixels; to keep the original pixels, use folder" in found["sentences"][1]
    assert "100% utilisation, against 54% with the baseline" in found["sentences"][2]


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
    field = {each: FIELD[each] for each in (BASELINE, ("lmdb", "jpeg-256-90", "threads"))}
    found = answer(field, change=lambda ranking: ranking.assign(pixel_share=share))
    assert told in found["sentences"][1]


def test_a_loader_that_would_feed_worse_than_the_baseline_is_passed_over():
    # On 4 cores the baseline gives 4 / (4 ms + 0.22 ms) = 948 samples/s, and these threads 1 / (0.91 + 0.22 ms) = 888.
    field = {BASELINE: [500, 501, 499], ("folder", "original", "threads"): [550, 551, 549]}
    node = Node(accelerators=8, cores=32, python_share=0.2)

    def in_python(ranking):
        return ranking.assign(gil_share=(ranking["engine"] == "threads") * 1.0)

    assert answer(field, node=node, change=in_python)["decision"] == "keep"
    found = answer(field | {("lmdb", "original", "torch"): [540, 541, 539]}, node=node, change=in_python)
    assert (found["decision"], found["engine"]) == ("convert", "torch")


def test_utilisation_on_more_cores_than_were_measured_is_marked_as_assumed():
    scaled = "assuming that the rates scale up from the 2 cores measured"
    assert scaled in answer(node=replace(NODE, cores=32))["sentences"][2]
    assert scaled not in answer()["sentences"][2]


def test_without_any_measurement_there_is_no_recommendation():
    found = answer(change=lambda ranking: ranking.iloc[:0])
    assert (found["decision"], found["sentences"][1]) == ("none", "The baseline failed too.")
