"""Exports, a config file and measurements that the release wrote are still read as they were."""

import csv
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from PIL import Image
from released.samples import CLASSES, ENCODINGS, READERS, SIDE, delivered, open_export, order, record_steps, sources

import feedbench


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=READERS, ids="-".join)
def reader(request):
    if request.param[1] == "ffcv":
        pytest.importorskip("ffcv")
    return request.param


def command(folder, *arguments):
    done = subprocess.run([sys.executable, "-m", "feedbench", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("split", ["train", "val"])
def test_an_export_gives_each_picture_with_its_label(stored, reader, split):
    files, pixels = sources(stored)
    loader = open_export(stored, *reader, split=split, shuffle=False, checksums=True)
    samples = delivered(loader, pixels)
    loader.close()

    expected = [(index, CLASSES.index(file.parent.name)) for index, file in enumerate(files) if file.parts[-3] == split]
    assert loader.classes == CLASSES
    assert sorted((index, label) for index, label, _ in samples) == expected
    assert [index for index, _, _ in samples] == list(loader.indices)
    lossless = ENCODINGS[reader[0]] in ("original", "raw", f"raw-{SIDE}")
    assert max(error for _, _, error in samples) <= (0 if lossless else 4)


def test_a_seed_and_an_epoch_give_the_released_order(stored, reader):
    assert order(stored, *reader) == json.loads((stored / "orders.json").read_text())["/".join(reader)]


def test_an_export_opens_with_its_recommended_settings(stored):
    loader = feedbench.open_loader(stored / "exports/hdf5_packed")
    assert [tuple(images.shape) for images, _ in loader] == [(count, 3, SIDE, SIDE) for count in (4, 4, 4, 1)]
    loader.close()


def test_a_config_file_with_every_key_plans_every_study(stored, tmp_path):
    command(tmp_path, "run", "-n", "--configfile", stored / "config.yaml", "--config", f"images={stored / 'pets'}")
    planned = {file.parts[-3] for file in tmp_path.glob("results/cache/*/*/settings.json")}
    assert planned >= {"screen_loader", "read_layout", "profile_training", "measure_collectives"}


def test_compare_reads_the_results(stored, tmp_path):
    command(tmp_path, "compare", stored / "view", "-o", "compared.png")
    title, fastest = Image.open(tmp_path / "compared.png").info["Title"], rows(stored / "view/tables/ranking.csv")[0]
    assert f"{fastest['store']} / {fastest['encoding']} / {fastest['engine']} in view" in title


def test_the_recorder_writes_the_same_rows(stored, tmp_path):
    record_steps(tmp_path / "steps.jsonl")
    assert (tmp_path / "steps.jsonl").read_text() == (stored / "steps.jsonl").read_text()


def test_a_recorded_log_is_read(stored, workspace):
    workspace.run("results/run/tables/training_points.csv", training={"logs": stored / "steps.jsonl"})
    points = rows(workspace.path("tables/training_points.csv"))
    assert [int(row["batch_size"]) for row in points if row["failed"] == "True"] == [256]
    ran = [row for row in points if row["failed"] == "False"]
    assert [int(row["batch_size"]) for row in ran] == [8, 16, 32, 64, 128]
    assert [float(row["step_time_s"]) for row in ran] == pytest.approx([0.026, 0.042, 0.074, 0.138, 0.266])
    assert [float(row["memory_bytes"]) for row in ran] == [18e7, 26e7, 42e7, 74e7, 138e7]


def test_measured_collectives_are_read(stored, workspace):
    workspace.run("results/run/tables/collectives.csv", network={"logs": stored / "collectives.csv"})
    read, written = (
        sorted((row["collective"], int(row["ranks"]), float(row["bytes"]), float(row["seconds"])) for row in rows(file))
        for file in (workspace.path("tables/collectives.csv"), stored / "collectives.csv")
    )
    assert [row[:3] for row in read] == [row[:3] for row in written]
    assert [row[3] for row in read] == pytest.approx([row[3] for row in written])
