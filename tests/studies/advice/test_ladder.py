"""The least loss that feeds the job."""

import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from answers import FIELD, LADDER, NODE, STOCK, advise, given
from rankings import BASELINE, SIZES, ranked, repeats

from feedbench.files import write_json
from feedbench.studies.advice.export_form import choose_form
from feedbench.studies.advice.pipeline import pipeline_of
from feedbench.studies.advice.settings import Context
from feedbench.studies.loaders.own_augmentation import with_augmentation
from feedbench.studies.loaders.settings import Limits
from feedbench.tables.results import write_table

OWN = replace(STOCK, own_loader=True)


def rung_of(answer):
    (chosen,) = (option for option in answer["options"] if option["recommended"])
    assert chosen["encoding"] == answer["encoding"]
    return chosen["rung"]


def test_the_recommendation_climbs_the_ladder_as_the_demand_rises():
    answers = [advise(LADDER, given(rate)) for rate in (400, 800, 1500, 2500, 5000, 20_000)]
    assert list(map(rung_of, answers)) == ["tune", "every_pixel", "larger", "smaller", "fastest", "fastest"]
    assert [each["decision"] for each in answers] == ["keep"] + ["convert"] * 5
    assert all(each["best_converted"]["encoding"] == each["encoding"] for each in answers[1:])


def test_each_rung_has_its_rate_cores_disk_and_quality():
    options = advise(LADDER, given(1000))["options"]
    assert [each["samples_per_s"] for each in options] == pytest.approx([500, 1000, 2000, 3000, 9000], rel=0.01)
    # 1,100 samples/s, at half of each rate for a core, rounded up to a tenth.
    assert [each["cores_needed_per_accelerator"] for each in options] == pytest.approx(
        [4.4, 2.2, 1.1, 0.8, 0.3], abs=0.11
    )
    assert [each["whole_bytes"] / 1e9 for each in options] == [100, 100, 50, 25, 240]
    assert [each["lossless"] for each in options] == [True, True, False, False, False]
    assert options[-1]["quality"]["detail_kept"] == 0.58


@pytest.mark.parametrize("seed", range(25))
def test_no_pixel_is_given_up_while_a_lossless_form_within_the_limits_would_do(seed):
    chance = random.Random(seed)
    rates = {BASELINE: 500} | {
        (store, encoding, "torch"): chance.uniform(600, 3000 if encoding == "original" else 9000)
        for encoding in SIZES
        for store in chance.sample(["lmdb", "folder"], chance.randint(1, 2))
    }
    demand, cores, budget = chance.uniform(200, 3000), chance.choice([2, 4]), chance.choice([None, 60e9, 120e9])
    field = {names: [rate * 0.99, rate, rate * 1.01] for names, rate in rates.items()}
    found = advise(field, given(demand), replace(NODE, cores=cores), disk_budget=budget)

    allowed = [names for names in rates if names == BASELINE or SIZES[names[1]][0] <= (budget or 1e15)]
    enough = [names for names in allowed if rates[names] * cores / 2 >= 1.1 * demand]
    chosen = (found["store"], found["encoding"], found["engine"])
    assert chosen in (enough or allowed)
    if any(names[1] == "original" for names in enough):
        assert found["encoding"] == "original"


def test_a_rung_that_only_just_keeps_up_is_passed_over_and_said_to_be_close():
    found = advise(LADDER, given(950))
    assert rung_of(found) == "larger"
    assert "keeps up with less than 10% to spare, and would do with 2.1 cores per accelerator" in found["sentences"][1]


def test_within_a_rung_the_largest_copy_that_feeds_is_taken():
    field = LADDER | {("lmdb", "jpeg-512-90", "threads"): [1500, 1510, 1490]}
    assert [advise(field, given(rate))["encoding"] for rate in (1200, 1700)] == ["jpeg-512-90", "jpeg-384-90"]


def test_a_fastest_form_with_larger_pictures_comes_before_a_smaller_copy():
    field = {names: rates for names, rates in FIELD.items() if names[1] != "raw-256"}
    field |= {("lmdb", "jpeg-384-90", "threads"): [1200] * 3, ("lmdb", "raw-384", "threads"): [5000] * 3}
    assert advise(field, given(2000))["encoding"] == "raw-384"


def test_where_nothing_feeds_the_fastest_comes_with_its_cost_and_the_cores_that_would_do():
    first, second, third = advise(LADDER, given(18_000))["sentences"]
    assert first.startswith("No form feeds your job; to come closest, use lmdb in raw-256")
    assert "crops keep 58% of their fine detail; accuracy is not measured" in second
    assert "allows 6% utilisation, and would do with 39." in second
    assert "50% utilisation, against 3% with the baseline; 4." in third


def test_an_assumed_demand_is_named_first_and_keeps_no_slower_baseline():
    found = advise(FIELD | {BASELINE: [1500, 1510, 1490], ("folder", "original", "threads"): [2500, 2510, 2490]})
    assert found["sentences"][0].startswith("Your demand is only assumed (ResNet-50 on an A100); if it holds, the")
    assert (found["options"][0]["feeds"], rung_of(found)) == (True, "every_pixel")


def test_a_lossless_rung_beyond_the_limits_is_shown_but_not_taken():
    found = advise(LADDER, given(800), disk_budget=60e9)
    assert (rung_of(found), found["options"][1]["within_limits"]) == ("larger", False)


def test_a_job_that_was_seen_not_to_wait_keeps_what_it_has():
    found = advise(LADDER, given(1500, utilisation=0.99))
    assert found["sentences"][0] == "Keep what you have: your job waited for data only 1% of the time."


def test_a_job_that_was_seen_to_wait_is_not_told_that_all_is_well():
    found = advise(LADDER, given(400, utilisation=0.5))
    assert found["decision"] == "convert"
    assert "set loaders.baseline" in found["cautions"][0]


def test_too_few_workers_are_mended_before_anything_is_converted():
    found = advise(LADDER, given(800, utilisation=0.5, workers=2), replace(NODE, accelerators=2, cores=16))
    assert (found["decision"], found["cautions"]) == ("keep", [])
    assert found["sentences"][0].startswith("Keep your files, and give each rank 8 workers instead of 2")


def test_a_gain_that_the_augmentation_would_eat_is_not_promised_nor_paid_for_in_pixels():
    field = {
        (store, encoding, engine if store == "source" else "torch"): rates
        for (store, encoding, engine), rates in LADDER.items()
    }
    field["folder", "original", "torch"] = [7000, 7050, 6950]
    pipeline, change = replace(OWN, augment_share=0.75), partial(with_augmentation, augment_share=0.75)
    found = advise(field, given(2000), pipeline=pipeline, change=change)
    # 3 ms of the baseline's 4 ms stay, which two cores share: 1 / (1 / 7000 + 1.5 ms) = 609 samples/s.
    assert (rung_of(found), found["bare_samples_per_s"]) == ("every_pixel", pytest.approx(7000, abs=1))
    assert found["speedup"] == pytest.approx(609 / 500, abs=0.01)
    assert "Your augmentation is the limit: it takes 75% of the baseline's time" in found["sentences"][2]
    assert "added to them by calculation" in found["covers"]


def test_an_augmentation_of_unknown_cost_makes_the_gain_an_upper_bound():
    found = advise(LADDER, given(800), pipeline=OWN)
    # Equal work at 1,000, 1,030 and 970 samples/s.
    assert "for at most 999 samples/s" in found["sentences"][0]
    assert "Set loaders.transform" in found["cautions"][0]


@pytest.mark.parametrize(("ours_s", "limit"), [(2.3e-3, True), (2e-4, False)])
def test_a_measured_augmentation_is_the_limit_only_if_the_candidates_run_it_no_faster(ours_s, limit):
    ranking, _ = ranked(*(repeats(*each) for each in FIELD.items()))
    steps = ranking.assign(augment_s=[ours_s] * 3 + [2.4e-3], augment_share=0.6)
    pipeline = pipeline_of(
        Context("test", False, "train", 224, "auto", None, 0, recipe="Blur"), steps, own_loader=False
    )
    found = advise(FIELD, given(20_000), pipeline=pipeline)
    assert "your recipe (Blur), whose augmentation takes about 60% of the baseline's time" in found["covers"]
    assert ("Your augmentation is the limit" in found["sentences"][2]) == limit


@pytest.mark.parametrize(("store", "encoding"), [(None, "original"), ("lmdb", "jpeg-384-90")])
def test_the_export_follows_the_rung_also_within_a_named_store(tmp_path, store, encoding):
    ranking, rows = ranked(*(repeats(*each) for each in LADDER.items()))
    write_json(tmp_path / "recommendation.json", advise(LADDER, given(800)) | {"size": 224})
    write_table(ranking, tmp_path / "ranking.csv")
    write_table(rows, tmp_path / "loaders.csv")
    settings = SimpleNamespace(store=store, encoding=None, limits=Limits())
    assert choose_form(settings, tmp_path, tmp_path)[0].encoding == encoding


@pytest.mark.parametrize(("gil_share", "rung"), [(0, "every_pixel"), (1, "larger")])
def test_only_pythons_own_threads_wait_for_the_training_loop(gil_share, rung):
    # A sample takes 2 ms of a core and 0.1 ms of the loop: 8 / 2.1 ms = 3,810/s, or 1 / (2 / 8 + 0.1 ms) = 2,857/s.
    node = replace(NODE, cores=8, python_share=0.3)
    found = advise(LADDER, given(3000), node, change=lambda ranking: ranking.assign(gil_share=gil_share))
    assert rung_of(found) == rung


def check_of(encoding, measured, status="ok"):
    names = {"store": "folder" if encoding == "original" else "lmdb", "encoding": encoding, "engine": "threads"}
    return names | {"predicted_utilisation": 1.0, "measured_utilisation": measured, "status": status}


@pytest.mark.parametrize(
    ("free_cores", "checked", "doubt"),
    [
        (2, [check_of("raw-256", 0.5), check_of("original", 0.95)], None),
        (2, [check_of("original", 0.38)], "reached 38% utilisation where 100% was forecast"),
        (2, [check_of("original", None, "hung")], "could not run (hung)"),
        (0.9, [], "only 0.9 of 2 cores"),
    ],
)
def test_a_failed_check_or_a_busy_machine_opens_the_answer(free_cores, checked, doubt):
    found = advise(LADDER, given(800), change=lambda ranking: ranking.assign(free_cores=free_cores), checked=checked)
    assert (found["reliable"], len(found["cautions"])) == (not doubt, bool(doubt))
    if doubt:
        assert doubt in found["cautions"][0]
        assert found["sentences"][0].startswith(found["cautions"][0])


IN_PLACE = {("in_place", "original", "threads"): [1000, 1010, 990]}


def test_reading_in_place_is_the_answer_while_it_feeds_and_the_export_stays_a_copy(tmp_path):
    found = advise(LADDER | IN_PLACE, given(800), disk_budget=60e9)
    assert [each["rung"] for each in found["options"]][:3] == ["tune", "in_place", "every_pixel"]
    assert (found["decision"], rung_of(found), found["whole_bytes"]) == ("in_place", "in_place", 3e9)
    assert found["sentences"][0].startswith("You need no copy: use your own files in place")
    write_json(tmp_path / "recommendation.json", found)
    form, notes = choose_form(SimpleNamespace(store=None, encoding=None), tmp_path, tmp_path)
    assert (form.store, form.encoding) == ("lmdb", "jpeg-384-90")
    assert "read your files in place" in notes.warnings[0]

    starved = advise(LADDER | IN_PLACE, given(1500), disk_budget=60e9)
    assert (starved["decision"], rung_of(starved)) == ("convert", "larger")
    assert "to keep the original pixels, use your own files in place" in starved["sentences"][1]


def test_cold_rates_decide_for_reading_in_place_where_the_source_does_not_fit_in_memory():
    (names,) = IN_PLACE
    ranking, _ = ranked(repeats(names, [1000] * 2), repeats(names, [300] * 2, page_cache="cold"), memory_bytes=64e9)
    assert ranking.loc[0, ["page_cache", "whole_bytes", "read_bytes"]].tolist() == ["cold", 3e9, 103e9]


@pytest.mark.parametrize(("side", "told"), [(28, True), (500, False), (0, False)])
def test_the_answer_says_when_small_pictures_were_enlarged(side, told):
    found = advise(pipeline=replace(STOCK, source_side=side))
    assert ("28 pixels long, and every loader enlarged them to 224" in found["sentences"][2]) == told
