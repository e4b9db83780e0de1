import numpy as np
import pandas as pd
import pytest
from crowd import records_for, save_records, touch_images
from hypothesis import given
from hypothesis import strategies as st
from in_process import InProcess
from pictures import make_class_folders
from stock_ffcv import write_annotated_ffcv

from feedbench.errors import UserError
from feedbench.preparing.annotations.config import FilterConfig
from feedbench.preparing.annotations.matching import Matched
from feedbench.preparing.annotations.records import as_rows
from feedbench.preparing.annotations.rules import KEPT, RULES, judge_records, judge_samples
from feedbench.preparing.annotations.settings import FlagLimits
from feedbench.preparing.annotations.workers import Times, time_histogram, worker_table
from feedbench.presenting.figures.annotations import fig_annotation_times, fig_filter, fig_workers
from feedbench.tables.results import write_table
from feedbench.workflow.config import load_config

RECORDS = st.lists(
    st.tuples(st.integers(0, 4), st.booleans(), st.sampled_from([-1, 0, 49, 50, 900, 901]), st.sampled_from("abc")),
    min_size=1,
    max_size=25,
)
RULE_SETS = st.fixed_dictionaries(
    {
        "min_time_ms": st.sampled_from([-1, 0, 50]),
        "max_time_ms": st.sampled_from([None, 900]),
        "exclude_workers": st.sampled_from([[], ["a"]]),
        "min_records_per_worker": st.sampled_from([1, 4]),
        "vote": st.sampled_from(["any", "majority"]),
        "keep_unannotated": st.booleans(),
    }
)


def rows_of(records):
    _, selected, times, workers = zip(*records, strict=True)
    return as_rows(np.array(selected), np.array(times), list(workers), [str(record[0] or "") for record in records])


def passes(image, records, rules):
    workers = [record[3] for record in records]
    own = [record for record in records if record[0] == image]
    votes = [
        selected and rules["min_time_ms"] <= time <= (rules["max_time_ms"] or time)
        for _, selected, time, worker in own
        if worker not in rules["exclude_workers"] and workers.count(worker) >= rules["min_records_per_worker"]
    ]
    if not own:
        return rules["keep_unannotated"]
    return any(votes) if rules["vote"] == "any" else votes.count(True) > votes.count(False)


@given(RECORDS, RULE_SETS)
def test_the_rules_agree_with_a_plain_loop(records, rules):
    samples = pd.DataFrame({"split": [""] * 5, "label": ""})
    matched = Matched(samples, np.arange(len(records)), np.array([record[0] for record in records]), pd.DataFrame())
    config = FilterConfig(**rules)
    verdicts = judge_samples(matched, judge_records(rows_of(records), config), config)
    assert (verdicts == KEPT).tolist() == [passes(image, records, rules) for image in range(5)]


@given(RECORDS)
def test_quartiles_agree_with_numpy(records):
    rows = rows_of(records)
    for worker in worker_table(rows, Times(rows), FlagLimits.of(FilterConfig())).itertuples():
        own = [record for record in records if record[3] == worker.worker_id]
        times = [time for _, _, time, _ in own if time > 0] or [np.nan]
        quartiles = [worker.time_q1_ms, worker.time_median_ms, worker.time_q3_ms]
        np.testing.assert_allclose(quartiles, np.percentile(times, [25, 50, 75]))
        assert worker.assignments == len({record[0] for record in own} - {0})
        assert worker.selection_rate == np.mean([record[1] for record in own])
    assert time_histogram(rows)["records"].sum() == sum(record[2] > 0 for record in records)


def test_each_removed_sample_is_counted_under_one_rule_per_class(tmp_path):
    images = touch_images(tmp_path / "images", [f"{label}/{label}{n}.jpg" for label in "ab" for n in range(5)])
    records = [("a1", 1, 500, "bad"), ("a2", 1, 500, "rare"), ("a3", 0), ("a4", 1), ("b0", 1, -1), ("b1", 1, 5)]
    records += [("b2", 1, 9000), ("b2", 0), ("b3", 1), ("b3", 0), ("b4", 1), ("b4", 0, 500, "bad")]
    rules = {"min_time_ms": 10, "max_time_ms": 5000, "exclude_workers": "bad,gone", "vote": "majority"}
    table = save_records(tmp_path / "a.csv", *records)
    run = InProcess(tmp_path, images=images, annotations=table, filter=rules | {"min_records_per_worker": 2})
    counts = run.table("filter.csv").set_index("label")
    assert counts.loc["a", ["kept", *RULES]].tolist() == [1, 1, 1, 0, 1, 1, 0, 0, 0, 0]
    assert counts.loc["b", ["kept", *RULES]].tolist() == [1, 0, 0, 0, 0, 0, 1, 1, 1, 1]
    assert "2 classes lose most of their samples to the filter (a keeps 1 of 5" in run.warnings("not_selected.npy")
    assert 'names "gone", and no record has that worker' in run.warnings("not_selected.npy")


@pytest.fixture
def crowd(tmp_path):
    habits = {"careful": (0.8, 600), "hasty": (0.8, 30), "zero": (0.8, 0), "all": (1, 600), "none": (0, 600)}
    rows = [(n < 20 * rate, time, name) for name, (rate, time) in habits.items() for n in range(20)]
    rows += [(True, 5, "new")] * 19
    return save_records(tmp_path / "a.csv", *((index, *row) for index, row in enumerate(rows)), key="index")


def test_flags_give_their_reason_and_exclude_nobody_unless_asked(tmp_path, crowd):
    run = InProcess(tmp_path, annotations=crowd)
    assert run.table("workers.csv")["reason"].tolist() == [
        "",
        *["implausibly fast (20 of 20 times under 100 ms)"] * 2,
        "selects everything (20 of 20 selected)",
        "selects nothing (0 of 20 selected)",
        "",
    ]
    assert len(run.indices("selected.npy")) == 3 * 16 + 20 + 19
    strict = InProcess(tmp_path, annotations=crowd, filter={"exclude_flagged": True})
    assert strict.indices("selected.npy") == [*range(16), *range(100, 119)]


def test_a_changed_key_reruns_only_what_depends_on_it(tmp_path, crowd):
    def redone(**rules):
        run = InProcess(tmp_path, annotations=crowd, filter=rules)
        for path in run.plan.published:
            run.path(path)
        return run.ran

    redone()
    assert redone(flag_fast_ms=10) == ["summarise_workers"]
    assert redone(min_time_ms=10) == ["filter_samples", "list_selected"]
    assert redone() == []


def test_only_the_selected_lists_wait_for_the_audit(tmp_path):
    for split in ("train", "val"):
        make_class_folders(tmp_path / "images" / split, ("cat",), 3)
    (tmp_path / "images/val/cat/0_000.jpg").write_bytes(b"")
    table = save_records(tmp_path / "a.csv", *((index, index != 1) for index in range(6)), key="index")
    run = InProcess(tmp_path / "run", images=tmp_path / "images", annotations=table)
    assert (run.indices("not_selected.npy"), len(run.table("workers.csv")), len(run.sample()[0])) == ([1], 1, 2)
    assert "audit_shard" not in run.ran
    assert run.indices("selected.npy") == [0, 2, 4, 5]
    assert (run.indices("selected_train.npy"), run.indices("selected_val.npy")) == ([0, 2], [1, 2])
    assert run.path("selected.txt").read_text().split()[1:3] == ["train/cat/0_002.jpg", "val/cat/0_001.jpg"]
    off = InProcess(tmp_path / "run", images=tmp_path / "images", annotations=table, filter={"enabled": False})
    assert len(off.sample()[0]) == 3


@pytest.mark.parametrize("rules", [{"min_time_ms": 9, "max_time_ms": 3}, {"columns": {"selcted": "x"}}])
def test_contradictory_or_mistyped_rules_are_refused(rules):
    with pytest.raises(UserError, match=r'is below min_time_ms|did you mean "selected"'):
        load_config({"filter": rules})


@pytest.mark.parametrize(
    ("records", "titles"),
    [
        ([(0, 1, -1, "")], ["No record has a time", "No record names a worker", "keeps 0.0% of 1 sample"]),
        ([(0, 1, 250, "$w$")], ["the median is 250 ms", "No worker of 1 is flagged", "keeps all"]),
        ([(0, 0, 0)] * 20, ["No record has a time", "Flagged: 1 of 1 worker", '"not selected" removes the most']),
    ],
)
def test_figures_state_their_finding_even_for_odd_annotations(tmp_path, records, titles):
    run = InProcess(tmp_path, annotations=save_records(tmp_path / "a.csv", *records, key="index"))
    (tmp_path / "tables").mkdir()
    for name in ("annotation_times.csv", "annotation_totals.csv", "workers.csv", "filter.csv"):
        write_table(run.table(name), tmp_path / "tables" / name)
    tables = tmp_path / "tables"
    figures = (
        fig_annotation_times(tables / "annotation_times.csv", tables / "annotation_totals.csv"),
        fig_workers(tables / "workers.csv"),
        fig_filter(tables / "filter.csv"),
    )
    for figure, title in zip(figures, titles, strict=True):
        figure.draw_without_rendering()
        assert title in figure.get_label()


def test_the_names_of_flagged_workers_stay_inside_their_panel(tmp_path):
    records = [(n, n % 2, 5, "A-VERY-LONG-WORKER-ID") for n in range(20)] + [(20, 1, 9000)]
    (tmp_path / "tables").mkdir()
    run = InProcess(tmp_path, annotations=save_records(tmp_path / "a.csv", *records, key="index"))
    write_table(run.table("workers.csv"), tmp_path / "tables/workers.csv")
    figure = fig_workers(tmp_path / "tables/workers.csv")
    figure.draw_without_rendering()
    (name,) = figure.axes[0].texts
    assert name.get_window_extent().x0 > figure.axes[0].get_window_extent().x0


def test_a_stock_ffcv_loader_gets_exactly_the_selected_samples(tmp_path, workspace):
    ffcv = pytest.importorskip("ffcv")
    records = records_for(range(40)).assign(label=np.arange(40) // 10)
    file = write_annotated_ffcv(tmp_path / "ab.ffcv", records)
    workspace.run("results/run/selected.npy", images=file)
    loader = ffcv.Loader(
        str(file),
        batch_size=7,
        num_workers=1,
        drop_last=False,
        indices=np.load(workspace.path("selected.npy")),
        custom_fields=dict.fromkeys(("worker_id", "assignment_id"), ffcv.fields.NDArrayField),
        pipelines=dict.fromkeys(("image", "label", "selected", "estimateTime", "worker_id", "assignment_id")),
    )
    delivered = [row for (rows,) in loader for row in rows.flatten().tolist()]
    assert delivered == records.index[records["selected"] & (records["estimateTime"] >= 0)].tolist()
