import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from answers import ASSUMED, NODE, given
from rankings import BASELINE, ranked, repeats

from feedbench.loading.stores import CATALOGUE_BYTES_PER_SAMPLE, MOST_OPEN_SHARDS, STORES
from feedbench.notes import Notes
from feedbench.presenting.figures.forecast import fig_forecast
from feedbench.studies.advice.capacity import TrainingJob, capacity_of
from feedbench.studies.advice.check import checked_rows
from feedbench.studies.advice.demand import Demand, demand_of
from feedbench.studies.advice.forecast import (
    bucket_cautions,
    forecast_rows,
    network_caution,
    unfit_network,
    utilisation_curves,
)
from feedbench.studies.advice.memory import DatasetSize, node_memory_bytes
from feedbench.studies.advice.settings import DemandSettings, Node
from feedbench.studies.bucket.settings import Link
from feedbench.studies.loaders.own_augmentation import with_augmentation

SAMPLES = DatasetSize(whole=1000, per_shard=8192)
NAMES = ("lmdb", "raw-256", "torch")


def row_of(**changes):
    return ranked(repeats(NAMES, [1000, 1000]))[0].iloc[0].to_dict() | changes


def test_the_forecast_names_the_limit_at_each_count():
    ranking, _ = ranked(repeats(("lmdb", "raw-256", "torch"), [1000, 1000]))
    node, scaling = Node(8, 12, 0.0), {64: {"efficiency": 0.5, "basis": "fitted"}}
    rows = list(forecast_rows(ranking.iloc[0], Demand(1000, "assumed", "", True), node, [1, 8, 64], scaling, SAMPLES))
    # A core gives 500 samples/s, so a node gives 6,000.
    assert [row["limit"] for row in rows] == ["compute", "loader", "network"]
    assert [row["utilisation"] for row in rows] == pytest.approx([1, 0.75, 0.5])
    assert [row["loader_samples_per_s"] for row in rows] == pytest.approx([6000, 6000, 48000])
    assert rows[1]["cores_needed_per_accelerator"] == pytest.approx(1.8, abs=0.11)
    assert [(row["loader_basis"], row["network_basis"]) for row in rows[1:]] == [
        ("assumed", "not modelled"),
        ("assumed", "fitted"),
    ]


def test_a_bucket_limits_each_node_by_the_size_of_its_samples():
    def forecast(link, **changes):
        demand, row = Demand(1000, "assumed", "", True), row_of(whole_bytes=1e8, **changes)
        return list(forecast_rows(row, demand, Node(4, 64, 0.0), [1, 4, 8], {}, SAMPLES, link))

    # DatasetSize of 100 kB at 200 MB/s are 2,000 a second for each node.
    rows = forecast(Link(export_bytes_per_s=2e8))
    assert [(row["limit"], row["utilisation"]) for row in rows] == [("compute", 1), ("bucket", 0.5), ("bucket", 0.5)]
    (caution,) = bucket_cautions(rows)
    assert "only 50% utilisation on 4 accelerators" in caution
    assert forecast(Link(source_samples_per_s=100))[1]["limit"] == "compute"
    assert forecast(Link(100, 2e8), store="source")[0]["utilisation"] == 0.1


def test_more_cores_do_not_help_a_loader_that_waits_for_the_disk():
    ranking, _ = ranked(repeats(("lmdb", "raw-256", "torch"), [400, 400], page_cache="cold"))
    capacity = capacity_of({**ranking.iloc[0], "cpu_s_per_sample": 1e-4})
    assert capacity.rate(64, 4, 0) == pytest.approx(100)
    assert capacity.cores_for(900, 4, 0) == math.inf


def test_a_profile_on_a_cpu_does_not_forecast_the_network_of_accelerators():
    scaling = {"own_model": True, "own_network": True, "device": "CPU, 1 thread"}
    assert "profiled on a CPU" in unfit_network(scaling, ASSUMED)
    assert unfit_network(scaling, Demand(9, "fitted", "your net, timed on the CPU", True)) is None
    assert unfit_network(scaling | {"device": "NVIDIA A100"}, ASSUMED) is None


def test_a_network_that_limits_the_utilisation_is_a_warning():
    scaling = {64: {"efficiency": 0.4}, 8: {"efficiency": 0.95}, 16: {"efficiency": 0.6}}
    assert "only 60% utilisation on 16 accelerators" in network_caution(scaling)
    assert network_caution({8: scaling[8]}) is None


def test_a_loader_is_capped_where_more_workers_were_shown_not_to_help():
    capacity = capacity_of(row_of(cores=64, worker_cap=True))
    assert (capacity.rate(64, 1, 0), capacity.rate(8, 8, 0)) == pytest.approx((1000, 500))
    assert capacity.obstacle(1) == "one process of this loader"


@pytest.mark.parametrize("cpu_s", [1e-3, 5e-4])
def test_one_worker_that_won_on_a_busy_machine_is_no_cap(cpu_s):
    capacity = capacity_of(row_of(workers=1, cpu_s_per_sample=cpu_s, worker_cap=False))
    assert capacity.rate(512, 8, 0) == pytest.approx(64_000)


def test_on_a_busy_machine_the_loaders_own_processor_time_counts():
    assert capacity_of(row_of(cpu_s_per_sample=1e-3, free_cores=1.0)).rate(2, 1, 0) == pytest.approx(2000)


@pytest.mark.parametrize(
    ("store", "engine", "shards", "held"),
    [
        ("hdf5", "torch", 100, 16 * 100),
        ("hdf5", "threads", 100, 100),
        ("hdf5", "threads", 5000, MOST_OPEN_SHARDS),
        ("parquet", "torch", 100, 16),
    ],
)
def test_the_memory_counts_the_shards_that_each_reading_process_holds_open(store, engine, shards, held):
    row, samples = row_of(store=store, engine=engine, page_cache="cold"), DatasetSize(shards * 8192, 8192)
    rank = 1e9 + CATALOGUE_BYTES_PER_SAMPLE * samples.whole + held * STORES[store].open_shard_bytes
    assert node_memory_bytes(row, TrainingJob(ASSUMED, Node(8, 128, 0.2)), samples) == 8 * rank


def test_a_watched_loop_sets_the_demand_before_a_fitted_series(tmp_path):
    fitted = {"network": "fast", "own": True, "basis": "fitted", "samples_per_s": 3000, "device": "cuda"}
    watched = fitted | {
        "network": "steps",
        "basis": "measured",
        "samples_per_s": 1480,
        "utilisation": 0.63,
        "workers": 4,
    }
    (tmp_path / "demand.json").write_text(json.dumps([fitted, watched]))
    found = demand_of(DemandSettings(None, None), tmp_path)
    assert found == Demand(1480, "measured", "your watched loop steps", True, 0.63, 4)


@pytest.mark.parametrize(("free", "explained"), [(800, True), (1000, False)])
def test_the_check_tells_drift_from_a_wrong_forecast(free, explained):
    names, notes = dict(zip(("store", "encoding", "engine"), NAMES, strict=True)), Notes()
    row = names | {"cores": 2, "ranks": 1, "measured_utilisation": 0.62, "free_samples_per_s": free}
    found = checked_rows([row], {NAMES: row_of()}, TrainingJob(given(1250), NODE), notes).iloc[0]
    assert found[["predicted_utilisation", "paired_utilisation"]].tolist() == pytest.approx([0.8, free / 1250])
    assert ("ran at 80% of its earlier rate" in notes.warnings[0]) == explained


def test_the_check_is_held_against_the_rate_without_the_added_augmentation():
    ranking = with_augmentation(ranked(repeats(BASELINE, [500, 500]), repeats(NAMES, [1000, 1000]))[0], 0.5)
    row = row_of() | {"ranks": 1, "measured_utilisation": 0.8, "free_samples_per_s": 1000}
    found = checked_rows(
        [row], {NAMES: ranking.query("store == 'lmdb'").iloc[0]}, TrainingJob(given(1250), NODE), Notes()
    )
    assert found.loc[0, ["predicted_utilisation", "as_forecast"]].tolist() == [pytest.approx(0.8), False]


def curves_for(job):
    option = dict(zip(("store", "encoding", "engine"), NAMES, strict=True)) | {"rung": "fastest", "recommended": True}
    return utilisation_curves([option], {NAMES: row_of()}, job)


def test_a_curve_rises_with_the_cores_and_is_assumed_beyond_the_measured_ones():
    curves = curves_for(TrainingJob(given(1000), replace(NODE, accelerators=4, cores=6))).set_index(
        "cores_per_accelerator"
    )
    # A core gives 500 samples/s.
    assert curves["utilisation"].tolist() == pytest.approx((curves.index / 2).map(lambda share: min(share, 1)).tolist())
    assert (curves["loader_basis"] == "fitted").tolist() == (curves.index <= 0.5).tolist()
    assert curves.loc[1.5, "node_cores_per_accelerator"] == 1.5


def test_the_figure_names_a_network_that_undoes_the_gain(tmp_path):
    rows = forecast_rows(row_of(), ASSUMED, NODE, [1, 8], {8: {"efficiency": 0.5, "basis": "fitted"}}, SAMPLES)
    pd.DataFrame(rows).to_csv(tmp_path / "forecast.csv")
    curves_for(TrainingJob(ASSUMED, NODE)).to_csv(tmp_path / "utilisation.csv")
    checked_rows([], {}, TrainingJob(ASSUMED, NODE), Notes()).to_csv(tmp_path / "check.csv")
    assert fig_forecast(*(tmp_path / f"{name}.csv" for name in ("utilisation", "forecast", "check"))).get_label() == (
        "With 2 cores per accelerator, raw-256 allows 100% utilisation; on 8 accelerators the network allows only 50%"
    )
