"""The shared tests of stores, on the real Lance and LitData; and each store read by its stock library alone."""

import json
import subprocess
import sys
import zlib

import pytest
from conversions import convert, engine_of, verified

import feedbench
from feedbench.errors import UserError
from feedbench.loading.engines import store_engines
from tests.loading.stores import test_every_store as shared

new_stores = pytest.mark.parametrize("store", ["lance", "litdata"])
STOCK = {
    "lance": "import lance; rows = lance.dataset(path).to_table().to_pylist()",
    "litdata": "import litdata; rows = list(litdata.StreamingDataset(path))",
}


@pytest.fixture(autouse=True)
def _without_spawned_workers(monkeypatch):
    """They take seconds to start, and test_rival_engines.py covers them."""
    monkeypatch.setattr(shared, "engines_of", lambda store: [store_engines(store)[0]])


@new_stores
def test_original_keeps_every_pixel_and_label(store, images, tmp_path):
    shared.test_original_keeps_every_pixel_and_label(store, images, tmp_path)


@new_stores
def test_each_engine_delivers_the_resized_pictures(store, images, tmp_path):
    shared.test_each_engine_delivers_the_resized_pictures(store, "raw-48", images, tmp_path)


@new_stores
def test_awkward_files_come_back_upright_and_in_their_colours(store, real_data, tmp_path):
    shared.test_awkward_files_come_back_upright_and_in_their_colours(store, real_data, tmp_path)


def test_packing_twice_gives_the_same_bytes(images, tmp_path):
    """Lance names its files at random, and records the time."""
    shared.test_packing_twice_gives_the_same_bytes("litdata", images, tmp_path)


@new_stores
def test_the_stock_library_alone_reads_it_and_a_lost_file_is_noticed(store, images, tmp_path):
    folder = convert(images, store, "original", tmp_path / "store")
    script = (
        f"import json, sys, zlib; path = sys.argv[1]; {STOCK[store]}; assert 'feedbench' not in sys.modules; "
        "print(json.dumps([[zlib.crc32(row['image']), row['label'], row['index']] for row in rows]))"
    )
    shard = folder / f"train-00000.{store}"
    printed = subprocess.run([sys.executable, "-c", script, shard], capture_output=True, check=True).stdout
    files = enumerate(sorted(images.glob("*/*")))
    assert json.loads(printed) == [[zlib.crc32(file.read_bytes()), index // 8, index] for index, file in files]
    assert verified(engine_of(folder, store_engines(store)[0], pipeline="eval"), folder) > 0.1
    max((file for file in shard.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size).unlink()
    with pytest.raises(UserError, match="is damaged"):
        list(feedbench.open_loader(folder))


def test_litdata_leaves_the_temporary_folder_alone(images, tmp_path, monkeypatch):
    """By default, `optimize` empties `data` and `chunks` there."""
    (kept := tmp_path / "temporary/data/notes.txt").parent.mkdir(parents=True)
    kept.write_text("mine")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    convert(images, "litdata", "original", tmp_path / "store")
    assert kept.read_text() == "mine"
