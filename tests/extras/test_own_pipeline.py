"""The example of docs/reference/watch.md, with the real albumentations."""

import os
import subprocess
import sys
from functools import partial

import pytest
from pictures import make_class_folders
from torch.utils.data import DataLoader
from workflows import ROOT, Workspace

from feedbench.files import read_json
from feedbench.loading.watching.log import read_watch_log
from feedbench.plugins import load_function
from feedbench.studies.loaders.baselines.user_probes import time_this_worker

EXAMPLE = ROOT / "examples/own_pipeline"
BASELINE = f"{EXAMPLE / 'before.py'}:make_loader"


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGES", str(make_class_folders(tmp_path / "images", width=320, height=240)))
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    return os.environ["IMAGES"]


def test_each_step_that_an_export_takes_over_is_recognised(images):
    photos = load_function(BASELINE)().dataset
    _, spent = next(iter(DataLoader(photos, 24, num_workers=1, worker_init_fn=partial(time_this_worker, None))))
    assert set(spent) >= {"open", "convert", "resize", "finish", "collate"}
    assert spent["pictures"] == 24


def test_watching_measuring_and_switching(images, tmp_path, monkeypatch):
    workspace = Workspace(tmp_path)

    def train(script, *flags):
        log = tmp_path / f"{script}.json"
        flags = ["--batch-size=3", "--epochs=1", f"--log={log}", *flags]
        subprocess.run([sys.executable, EXAMPLE / f"{script}.py", *flags], check=True)
        return read_watch_log(log)

    before = train("before", "--simulate=100000")
    workspace.run(
        "advice",
        "export",
        images=images,
        effort="quick",
        training={"logs": [tmp_path / "before.json"]},
        loaders={"baseline": BASELINE, "stores": ["hdf5_packed"], "encodings": ["raw-256"], "batch_sizes": [4]},
    )
    advice = read_json(workspace.path("recommendation.json"))
    assert advice["baseline"]["engine"] == "user"
    assert advice["demand"]["samples_per_s"] == pytest.approx(before.demand_samples_per_s)
    assert 0 < advice["augment_share"] < 1

    monkeypatch.setenv("EXPORT", str(workspace.path("export")))
    assert train("after").batch_size == 3
