import json

import pandas as pd
import pytest

from feedbench.errors import UserError
from feedbench.presenting.figures.training import fig_methods, fig_training_throughput
from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.curve_tables import few_points_table, points_table, predictions_table
from feedbench.studies.training.decisions import fit_series, fits_table
from feedbench.studies.training.findings import cautions, findings
from feedbench.studies.training.logs import read_logs
from feedbench.studies.training.series import join_series
from feedbench.tables.results import write_table

MIB = 2**20


def write(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def speed(sizes=(4, 8, 16), per_sample=0.01, **keys):
    return [{"network": "net", "batch_size": size, "ips": size / (per_sample * size + 0.2), **keys} for size in sizes]


def peaks(sizes=(4, 8, 16), unit=1, **keys):
    return [{"network": "net", "batch_size": size, "peak": (100 * size + 1000) * unit, **keys} for size in sizes]


def study(*paths, budget=11_000 * MIB, **config):
    logs = read_logs(TrainingConfig(logs=list(paths), **config))
    fits = [fit_series(series, budget) for series in join_series(logs.runs, logs.notes)]
    return fits_table(fits, budget), logs.notes.table()


def warned(*paths):
    logs = read_logs(TrainingConfig(logs=list(paths)))
    series = join_series(logs.runs, logs.notes)
    fits = [fit_series(each, 4000 * MIB) for each in series]
    return " ".join(cautions(fits, fits_table(fits, 4000 * MIB), points_table(series), True))


def test_speed_and_memory_rows_of_two_files_join_although_one_lacks_a_variant(tmp_path):
    write(tmp_path / "speed.json", ["// a comment", "", *speed(grad_acc=1, layer_num=24, algorithm="None")])
    write(tmp_path / "mem.json", peaks(layer_num=24.0, alg=None))
    table, notes = study(tmp_path)
    (row,) = table.itertuples()
    assert (row.method, row.variant, row.memory_unit) == ("baseline", "layer_num=24, grad_acc=1", "MiB")
    assert (row.time_per_sample_s, row.time_fixed_s, row.memory_fixed_bytes) == pytest.approx((0.01, 0.2, 1000 * MIB))
    assert (row.max_batch, row.best_samples_per_s) == pytest.approx((100, 100 / 1.2))
    assert notes.empty


def test_variants_are_never_pooled_and_each_has_its_own_baseline(tmp_path):
    rows = speed(fp16="O0", per_sample=0.05) + speed(fp16="O1") + speed(fp16="O1", ckpt=True, per_sample=0.02)
    table, notes = study(write(tmp_path / "log.json", rows + peaks()))
    assert table.loc[table["method"] == "ckpt", "speedup"].item() == pytest.approx(0.36 / 0.52)
    assert table["time_per_sample_s"].dropna().tolist() == pytest.approx([0.05, 0.01, 0.02])
    assert notes[["line", "action"]].to_numpy().tolist() == [[line, "unmatched"] for line in (10, 11, 12)]


def test_two_variants_of_memory_rows_do_not_join_one_series_of_speed_rows(tmp_path):
    table, _ = study(write(tmp_path / "log.json", speed() + peaks(fp16="O0") + peaks(fp16="O1")))
    assert table[["time_points", "memory_points"]].to_numpy().tolist() == [[3, 0], [0, 3], [0, 3]]


def test_only_a_failure_above_the_largest_success_is_a_bound(tmp_path):
    failed = [{"network": "net", "batch_size": size, "ips": -1} for size in (8, 40)]
    stray = {"network": "net", "algorithm": "plain", "batch_size": 20, "ips": "OOM"}
    path = write(tmp_path / "log.json", [*failed, stray, *speed(fp16="O1"), *peaks(fp16="O1")])
    table, notes = study(path)
    assert table[["max_batch", "max_batch_limit"]].to_numpy().tolist() == [[39, "failure"]]
    assert notes[["line", "action"]].to_numpy().tolist() == [[1, "dropped"], [3, "unmatched"]]
    assert study(path, rename_methods={"Plain": "baseline"})[0]["max_batch"].item() == 19


@pytest.mark.parametrize("failed", [{"peak": "OOM"}, {"ips": "CUDA out of memory"}, {"oom": "Y"}])
def test_a_failure_may_be_written_in_words(tmp_path, failed):
    rows = [*speed(), *peaks(), {"network": "net", "batch_size": 40, **failed}]
    assert study(write(tmp_path / "log.json", rows))[0]["max_batch"].item() == 39


def test_no_spelling_of_the_checkpoint_flag_is_pooled_with_the_baseline(tmp_path):
    rows = speed(ckpt="N") + speed(per_sample=0.02, ckpt="Y") + speed(per_sample=0.03, ckpt="selective")
    table, notes = study(write(tmp_path / "log.json", rows))
    assert dict(zip(table["method"], table["time_per_sample_s"], strict=True)) == pytest.approx(
        {"baseline": 0.01, "ckpt": 0.02}
    )
    assert notes[["line", "action"]].to_numpy().tolist() == [[line, "dropped"] for line in (7, 8, 9)]


def test_the_gain_of_half_precision_is_not_credited_to_a_method_but_its_own_setting_is_named(tmp_path):
    rows = speed(per_sample=0.05) + speed(alg="ckpt", fp16=True) + speed(alg="dtr", mem_budget=7)
    table, _ = study(write(tmp_path / "log.json", rows))
    assert table["speedup"].isna().tolist() == [False, True, False]
    assert "dtr (mem_budget=7) pays" in next(findings(table, few_points_table([], 0)))


def test_a_method_without_a_baseline_is_not_shown_as_the_winner(tmp_path):
    path = write(tmp_path / "log.json", speed() + speed(network="other", alg="ckpt"))
    (tmp_path / "tables").mkdir()
    for name, table in (("fits", study(path)[0]), ("points", points_table([])), ("predictions", predictions_table([]))):
        write_table(table, tmp_path / f"tables/training_{name}.csv")
    paths = [tmp_path / f"tables/training_{name}.csv" for name in ("fits", "points", "predictions")]
    assert fig_training_throughput(*paths).get_label().startswith("The best on net is baseline at batch 16")


def noisy_study(tmp_path, slower):
    """Each batch size of the method is off by up to 20%, and its repeats by 30%."""
    sizes, rows = (4, 8, 16, 32, 64), []
    for size, bend in zip(sizes, (1.2, 0.85, 1.15, 0.8, 0.9), strict=True):
        seconds = [slower * bend * noise * (0.01 * size + 0.2) for noise in (0.7, 1, 1.3)]
        rows += [{"network": "net", "alg": "swap", "batch_size": size, "batch_time": each} for each in seconds]
    logs = read_logs(TrainingConfig(logs=[write(tmp_path / "log.json", speed(sizes) + rows)]))
    series = join_series(logs.runs, logs.notes)
    fits = [fit_series(each, None) for each in series]
    table = fits_table(fits, None)
    return table, list(cautions(fits, table, points_table(series), False, from_logs=False))


def test_a_lead_within_the_noise_is_undecided_in_the_table_the_summary_and_the_figure(tmp_path):
    table, (warning,) = noisy_study(tmp_path, 1)
    swap = table.iloc[1]
    assert (swap["speedup"] > 1, swap["verdict"], swap["worthwhile"]) == (True, "undecided", False)
    assert "No method is shown to pay. Undecided: swap" in next(findings(table, few_points_table([], 0)))
    assert "too noisy to tell whether net swap pays" in warning
    write_table(table, tmp_path / "fits.csv")
    assert fig_methods(tmp_path / "fits.csv").get_label() == "No method is shown to pay; 1 of 1 case is undecided"


def test_noise_that_can_change_no_verdict_is_no_warning(tmp_path):
    table, warnings = noisy_study(tmp_path, 9)
    assert (table["verdict"][1], warnings) == ("does not pay", [])


def test_the_summary_says_when_nothing_fits(tmp_path):
    table, _ = study(write(tmp_path / "log.json", speed() + peaks() + speed(alg="L1") + peaks(alg="L1")), budget=MIB)
    assert next(findings(table, few_points_table([], 0))).endswith("not fit into the memory. Nor does any method.")


def test_peaks_on_both_sides_of_a_million_have_one_unit(tmp_path):
    table, _ = study(write(tmp_path / "log.json", peaks(unit=500)))
    assert (table["memory_unit"].item(), table["memory_per_sample_bytes"].item()) == ("B", pytest.approx(50_000))


def test_a_key_that_names_seconds_is_not_scaled_by_the_unit_of_the_others(tmp_path):
    rows = [{"batch_size": 4, "step_time_s": 0.24}, *({"batch_size": n, "step_time": 10 * n + 200} for n in (8, 16))]
    table, _ = study(write(tmp_path / "log.json", rows), columns={"time_unit": "ms"})
    assert table["time_fixed_s"].item() == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        (speed() + peaks(unit=1024), "may be GiB or KiB"),
        (speed() + peaks(unit=1 / 1024), "may be GiB or KiB"),
        (speed() + peaks(seq_len=128) + peaks(unit=2, seq_len=256), "differ in their peak memory"),
        (
            [{"batch_size": size, "batch_time": size - 1, "peak": 100 * size} for size in (64, 128, 256)],
            "every timed batch is too large",
        ),
    ],
)
def test_logs_that_may_be_misread_get_a_warning(tmp_path, rows, warning):
    assert warning in warned(write(tmp_path / "log.json", rows))
    assert warned(write(tmp_path / "log.json", speed() + peaks() + peaks())) == ""


def test_files_of_one_name_are_not_pooled_without_a_warning(tmp_path):
    for folder, sizes in (("bert", (4, 8, 16)), ("vit", (5, 10, 20))):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / "speed.json", speed(sizes, network=None))
    assert "Files of one name in several folders are pooled into speed" in warned(tmp_path)


def test_each_bad_row_is_listed_with_its_line_and_costs_only_itself(tmp_path):
    bad = [
        {"network": "net", "batch_size": 20, "ips": 50, "batch_time": 6e8},
        {"network": "net", "batch_size": 2.5, "ips": 1},
        {"network": "net", "batch_size": 30, "ips": 60, "peak": "unknown"},
        {"network": "net", "batch_size": 50, "ips": 0},
        '{"network": "net", "batch_si',
    ]
    table, notes = study(write(tmp_path / "log.json", speed() + bad + speed()))
    assert table[["time_per_sample_s", "time_points"]].to_numpy().tolist() == [pytest.approx([0.01, 5])]
    assert notes["line"].tolist() == [4, 5, 6, 7, 8]
    assert notes["action"].tolist() == ["repaired", "dropped", "repaired", "dropped", "dropped"]
    for reason, word in zip(notes["reason"], ("0.4 s", '"2.5"', '"unknown"', "above 0", "JSON"), strict=True):
        assert word in reason


def test_a_name_in_another_letter_case_joins_its_series(tmp_path):
    table, notes = study(write(tmp_path / "log.json", speed((2,), network="NET") + speed()))
    assert table[["network", "time_points"]].to_numpy().tolist() == [["net", 4]]
    assert notes["reason"].tolist() == ['the network "NET" is read as "net"']


def test_bytes_and_mebibytes_in_one_file_give_one_slope(tmp_path):
    path = write(tmp_path / "log.json", peaks() + peaks(unit=MIB, alg="L1", ckpt=True))
    table, _ = study(path)
    assert table[["method", "memory_unit"]].to_numpy().tolist() == [["baseline", "MiB"], ["L1+ckpt", "B"]]
    assert table["memory_per_sample_bytes"].tolist() == pytest.approx([100 * MIB] * 2)


def test_another_projects_spreadsheet_loads_through_the_config(tmp_path):
    text = "Runs of May\r\nBS;Iter (ms);GPU;Seq\r\n4;240,0;1,5;128\r\n8;280,0;2,0;128\r\n16;360,0;3,0;128\r\n"
    (tmp_path / "vit.b16.csv").write_text(text, encoding="utf-16", newline="")
    columns = {"batch_size": "bs", "step_time": "iter ms", "time_unit": "ms", "memory": "gpu", "memory_unit": "GB"}
    (row,) = study(tmp_path / "vit.b16.csv", columns=columns, variants=["seq"])[0].itertuples()
    assert (row.network, row.variant) == ("vit.b16", "seq=128")
    assert (row.time_per_sample_s, row.memory_per_sample_bytes) == pytest.approx((0.01, 1.25e8))


def test_the_filter_keeps_memory_rows_that_lack_its_key(tmp_path):
    rows = speed(grad_acc=1) + speed(grad_acc=4) + peaks() + speed(network="other") + peaks(alg="swap")
    table, _ = study(write(tmp_path / "log.json", rows), where={"grad_acc": "4"})
    assert table[["variant", "time_points", "memory_points"]].to_numpy().tolist() == [["grad_acc=4", 3, 3]]


def test_a_series_with_two_batch_sizes_is_reported_and_not_fitted(tmp_path):
    table, _ = study(write(tmp_path / "log.json", speed((4, 4, 8)) + speed(alg="ckpt")))
    assert [status[:14] for status in table["status"]] == ["too few points", "no fitted base"]
    assert table["speedup"].isna().all()
    assert pd.isna(table["time_per_sample_s"][0])


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        (speed(), {"where": {"network": "nett"}}, "they hold the networks net "),
        (speed(), {"where": {"fp61": "O1"}}, 'training.where: no log has the key "fp61"'),
        (speed(), {"columns": {"memory": "vram"}}, 'columns.memory: no log has the key "vram"'),
        ([{"batch_size": 4, "loss": 2}], {}, "name yours in training.columns"),
        ([{"bs": 4, "ips": 2}], {}, 'no column is named .*"batch_size"'),
        ([{"batch_size": 4, "batch_time": "12 ms"}], {}, "line 1: .* without a unit"),
        ([{"batch_size": 0, "ips": 2}], {}, "line 1: the batch size"),
        ([{"batch_size": 4, "ips": 2, "fp16": at} for at in range(501)], {}, "more than 500 series"),
    ],
)
def test_logs_that_cannot_be_used_are_refused_with_the_cause(tmp_path, rows, config, message):
    with pytest.raises(UserError, match=message):
        study(write(tmp_path / "log.json", rows), **config)


@pytest.fixture(scope="module")
def real_fits(real_data):
    table, _ = study(real_data / "training-logs", budget=0.8 * 16 * 2**30)
    return table.set_index(["group", "method"]).sort_index()


@pytest.mark.parametrize(
    ("series", "expected", "pays"),
    [
        (("bert-large-cased", "baseline"), (0.004052, 0.0786, 208.8 * MIB, 5262 * MIB), False),
        (("bert-large-cased", "ckpt"), (0.007145, 0.0483, 21.25 * MIB, 5283 * MIB), False),
        (("swin_large (fp16=O1)", "baseline"), (0.007284, 0.2101, 2.813e8, 4.674e9), False),
        (("swin_large (fp16=O1)", "ckpt"), (0.011428, 0.1640, 6.18e7, 5.174e9), True),
    ],
)
def test_the_papers_logs_give_the_reference_coefficients(real_fits, series, expected, pays):
    (row,) = real_fits.loc[[series]].itertuples()
    found = (row.time_per_sample_s, row.time_fixed_s, row.memory_per_sample_bytes, row.memory_fixed_bytes)
    assert found == pytest.approx(expected, rel=0.01)
    assert row.worthwhile == pays


def test_the_papers_logs_give_the_measured_speed_ups_and_small_held_out_errors(real_fits, real_data):
    lines = [line for path in real_data.glob("training-logs/*/speed*") for line in path.read_text().splitlines()]
    raw = pd.DataFrame([json.loads(line) for line in lines if line.startswith("{")]).query("ips > 0")
    raw["method"] = raw["algorithm"].fillna(raw["alg"]).fillna(raw["ckpt"].map({True: "ckpt"})).fillna("baseline")
    best = raw.groupby(["network", "method", "batch_size"])["ips"].median().groupby(["network", "method"]).max()
    fits = real_fits.reset_index().query("memory_points > 0 and time_points > 0 and method != 'dtr'")
    expected = [best[row.network, row.method] / best[row.network, "baseline"] for row in fits.itertuples()]
    assert len(fits) == 29
    assert fits["speedup"].tolist() == pytest.approx(expected, abs=0.10)
    assert fits["worthwhile"].tolist() == [ratio > 1 for ratio in expected]
    assert "undecided" not in fits["verdict"].tolist()
    assert fits["cv_error"].median() <= 0.025
    assert real_fits["cv_error"].median() <= 0.75 * real_fits[["line_cv_error", "knee_cv_error"]].min(axis=1).median()


def two_series(key):
    rows = speed(**{key: "small"}) + speed(per_sample=0.04, **{key: "large"})
    return [{name: value for name, value in row.items() if name != "network"} for row in rows]


@pytest.mark.parametrize("key", ["model", "Model Name", "arch"])
def test_a_column_that_names_several_models_tells_the_networks_apart(tmp_path, key):
    log = write(tmp_path / "bench.json", [*two_series(key), {key: "Total", "batch_size": 56, "ips": 130}])
    assert study(log)[0].set_index("network")["time_per_sample_s"].to_dict() == pytest.approx(
        {"small": 0.01, "large": 0.04}
    )
    assert not read_logs(TrainingConfig(logs=[log])).warnings
    write(log, two_series(key))
    assert set(study(log, variants=[key])[0]["network"]) == {"bench"}


def test_another_column_that_hides_series_is_named(tmp_path):
    log = write(tmp_path / "bench.json", [row | {"tags": [1], "seed": 1} for row in two_series("backbone")])
    (warning,) = read_logs(TrainingConfig(logs=[log])).warnings
    assert 'differ in "backbone"' in warning
    assert not read_logs(TrainingConfig(logs=[log], variants=["backbone"])).warnings
    repeats = write(tmp_path / "repeats.json", speed(seed=1) + speed(per_sample=0.0101, seed=2))
    assert not read_logs(TrainingConfig(logs=[repeats])).warnings
