import json

import pytest
from workflows import stages

from feedbench import Recorder
from feedbench.presenting.figures import training as training_figures
from feedbench.presenting.figures.style import house_style, save
from feedbench.studies.training.curve_tables import points_table, predictions_table
from feedbench.studies.training.decisions import fits_table
from feedbench.tables.results import write_table

FIGURES = ("step_time", "memory", "training_throughput", "methods")
FITS = "results/run/tables/training_fits.csv"
TROUBLED_MODEL = """
import os, time, torch

def make():
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))

    def loss(model, batch):
        with open("processes.txt", "a") as file:
            print(os.getpid(), file=file)
        if len(batch) == 5:
            os._exit(3)
        if len(batch) >= 64:
            torch.empty(2**50)
        return model(batch).pow(2).mean()

    return model, lambda size, device: torch.randn(size, 512, device=device), loss
"""


def demand(workspace):
    (path,) = workspace.folder.glob("results/cache/fit_training*/*/out/demand.json")
    return json.loads(path.read_text())


def test_recorded_steps_become_a_decision_with_figures(workspace):
    for method, per_sample_s, per_sample_bytes in ((None, 0.01, 1e8), ("ckpt", 0.011, 2e7)):
        recorder = Recorder(workspace.folder / "steps.jsonl", network="=$net$", method=method)
        for size in (4, 8, 16, 32):
            peak = per_sample_bytes * size + 1e9
            recorder.record(batch_size=size, step_time=per_sample_s * size + 0.25, peak_memory_bytes=peak)
    recorder.record(batch_size=251, out_of_memory=True)
    printed = workspace.run("training", training={"logs": "steps.jsonl", "device_memory": "11GB", "usable_share": 1})
    fits = workspace.table("training_fits.csv")
    assert fits["max_batch"].tolist() == [100, 250]
    assert fits["speedup"].tolist() == pytest.approx([1, (250 / 3) / 80])
    assert "=$net$: the baseline reaches 80 samples/s at batch 100" in printed
    assert "ckpt pays, at 1.04×" in printed
    assert demand(workspace)[0] == {
        **{"network": "=$net$", "variant": "", "method": "baseline", "batch_size": 100},
        **{"samples_per_s": pytest.approx(80), "basis": "fitted", "device": "logs", "own": True},
    }
    predictions = workspace.table("training_predictions.csv")
    assert predictions["time_extrapolated"].tolist() == (predictions["batch_size"] > 32).tolist()
    assert sorted(path.stem for path in workspace.path("figures").glob("*.png")) == sorted(FIGURES)


def test_a_profile_survives_a_crash_and_takes_running_out_of_memory_as_a_bound(workspace):
    (workspace.folder / "troubled.py").write_text(TROUBLED_MODEL)
    training = {"model": "troubled:make", "device": "cpu", "methods": ["swap"], "repeats": 1, "seconds": 0.001}
    training |= {"device_memory": "1GiB", "batch_sizes": [4, 5, 8, 16, 64, 128]}
    targets = (FITS, "results/run/tables/training_profile.csv")
    assert "crashed with exit code 3" in workspace.run(*targets, training=training)
    statuses = workspace.table("training_profile.csv").query("method == 'swap'")["status"]
    assert statuses.tolist() == ["ok", "crashed with exit code 3", "ok", "ok", "out of memory"]
    assert len(set((workspace.folder / "processes.txt").read_text().split())) == 6
    assert workspace.table("training_fits.csv")["max_batch"].tolist() == [63, 63]
    assert {(entry["device"], entry["own"]) for entry in demand(workspace)} == {("cpu", True)}


def test_another_device_memory_is_decided_without_measuring_again(workspace):
    training = {"device": "cpu", "methods": ["baseline"], "batch_sizes": [2, 4, 8], "repeats": 1, "seconds": 0.001}
    assert "built-in network, not on your model" in workspace.run(FITS, training=training)
    assert [entry["own"] for entry in demand(workspace)] == [False]
    assert stages(workspace.redone(FITS, training=training | {"device_memory": "1GiB"})) == {"fit_training"}


def test_figures_come_even_when_nothing_was_measured(tmp_path):
    (tmp_path / "tables").mkdir()
    tables = {"fits": fits_table([], None), "points": points_table([]), "predictions": predictions_table([])}
    for name, table in tables.items():
        write_table(table, tmp_path / f"tables/training_{name}.csv")
    paths = [tmp_path / f"tables/training_{name}.csv" for name in ("fits", "points", "predictions")]
    for name in FIGURES:
        with house_style():
            save(
                getattr(training_figures, f"fig_{name}")(*paths[: 1 if name == "methods" else 3]),
                "",
                tmp_path / "figure.png",
            )
        assert b"Title\0No " in (tmp_path / "figure.png").read_bytes()
