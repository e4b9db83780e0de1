"""Exports in `tiled` and `yuv`, kept columns, states, a log of `watch` and a config, as a32770e wrote them."""

import csv
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from released.fields_and_states import HEIGHT, SEEDS, STORES, TRAIN, VAL, WIDTH, draws, kept_of, open_for_training
from released.samples import CLASSES

import feedbench

READERS = [(encoding, "torch") for encoding in STORES] + [("tiled", "threads"), ("yuv-32", "threads")]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("fields_and_states.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def source(stored, index):
    return Image.open(stored / f"pets/{index:02d}.jpg")


@pytest.mark.parametrize(("encoding", "engine"), READERS)
def test_each_crop_comes_with_its_label_and_its_kept_columns(stored, encoding, engine):
    names, seen = ["index", "path", "crop", *kept_of(0)], []
    loader = feedbench.open_loader(
        stored / "exports" / encoding, engine=engine, workers=1, fields=names, checksums=True
    )
    for images, labels, fields in loader:
        for at, index in enumerate(fields["index"].tolist()):
            left, top, width, height, flip = fields["crop"][at].tolist()
            box = left, top, min(left + width, WIDTH), min(top + height, HEIGHT)
            expected = np.asarray(source(stored, index).resize((24, 24), Image.Resampling.BILINEAR, box), int)
            assert np.abs(images[at].permute(1, 2, 0).numpy() - expected[:, :: -1 if flip else 1]).mean() < 4
            assert width * height >= 0.28 * WIDTH * HEIGHT  # The export records a scale from 0.3.
            assert (loader.classes[labels[at]], fields["path"][at]) == (CLASSES[index % 3], f"{index:02d}.jpg")
            assert {name: np.asarray(fields[name][at]).tolist() for name in kept_of(0)} == kept_of(index)
            seen.append(index)
    loader.close()
    assert sorted(seen) == list(TRAIN)


def test_a_tiled_export_keeps_every_pixel(stored):
    dataset = feedbench.open_dataset(stored / "exports/tiled", split="val")
    assert [dataset[at][0].tobytes() for at in range(3)] == [source(stored, index).tobytes() for index in VAL]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("encoding", STORES)
def test_a_state_from_mid_epoch_goes_on_as_its_loader_did(stored, encoding, seed):
    saved = json.loads((stored / "states.json").read_text())[f"{encoding}/{seed}"]
    loader = open_for_training(stored, encoding, **SEEDS[seed])
    loader.load_state_dict(saved["state"])
    assert loader.epoch == 3
    for epoch, expected in ((3, saved["after"]), (4, saved["next_epoch"])):
        loader.set_epoch(epoch)
        np.testing.assert_allclose(draws(loader), expected, atol=1e-4)
    loader.close()


def test_a_config_with_every_key_reads_a_log_of_watch(stored, tmp_path):
    table = "results/old/tables/training_watched.csv"
    command = [sys.executable, "-m", "feedbench", "run", table, "--configfile", stored / "config.yaml", "--config"]
    command += ["name=old", f"images={stored / 'pets/table.parquet'}", f"training={{logs: {stored / 'watched.json'}}}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    logged = json.loads((stored / "watched.json").read_text().splitlines()[-1])
    (read,) = csv.DictReader((tmp_path / table).read_text().splitlines())
    assert float(read["utilisation"]) == pytest.approx(1 - logged["wait_share"], rel=1e-3)
    assert float(read["samples_per_s"]) == pytest.approx(logged["demand_samples_per_s"], rel=1e-3)
