import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from conversions import convert
from loopback import run_ranks
from pictures import make_class_folders
from PIL import Image
from workflows import ROOT, SnakemakeWorkspace, Workspace, snapshot, stages

import feedbench
from feedbench.errors import UserError
from feedbench.files import read_json, write_json

RELEASED_STORES = ("folder", "lmdb", "hdf5", "pytables", "parquet", "webdataset", "ffcv")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """train has 23 readable pictures in three classes, and val has 4 of the last two."""
    root = tmp_path_factory.mktemp("export")
    make_class_folders(root / "pets/train")
    make_class_folders(root / "pets/val", ("bee", "cat"), per_class=2)
    (root / "pets/train/ant/0_001.jpg").write_bytes(b"")
    workspace = Workspace(root / "work")
    workspace.settings = {
        "images": root / "pets",
        "export": {"store": "hdf5_packed", "encoding": "original", "shard_samples": 10},
    }
    workspace.run("export", **workspace.settings)
    return workspace


@pytest.fixture
def moved(exported, tmp_path):
    return shutil.copytree(exported.path("export"), tmp_path / "moved")


def test_a_named_form_is_exported_without_measuring(exported):
    assert not stages(exported.done()) & {"screen_loader", "encode_part"}
    description = read_json(exported.path("export/feedbench.json"))
    assert (description["format_version"], description["classes"]) == (2, ["ant", "bee", "cat"])
    assert {name: [each["samples"] for each in shards] for name, shards in description["splits"].items()} == {
        "train": [7, 8, 8],
        "val": [4],
    }


def test_a_moved_export_delivers_every_sample_once(moved):
    loader = feedbench.open_loader(moved, batch_size=5)
    batches = list(loader)
    assert (len(loader), len(batches), loader.classes) == (5, 5, ["ant", "bee", "cat"])
    assert (batches[0][0].shape, batches[0][0].dtype, batches[0][1].dtype) == (
        (5, 3, 224, 224),
        torch.uint8,
        torch.int64,
    )
    assert torch.cat([labels for _, labels in batches]).bincount().tolist() == [7, 8, 8]
    assert sorted(loader.indices) == [0, *range(2, 24)]
    assert len(feedbench.open_loader(moved, batch_size=5, drop_last=True)) == 4


def test_another_split_is_in_order_centred_and_under_the_same_classes(exported):
    ((images, labels),) = feedbench.open_loader(exported.path("export"), split="val", size=63)
    assert labels.tolist() == [1, 1, 2, 2]
    picture = np.asarray(Image.open(exported.settings["images"] / "val/bee/0_000.jpg"))
    assert np.abs(images[0].permute(1, 2, 0).numpy().astype(int) - picture[4:67, 16:79]).mean() < 1


def test_looks_differ_until_an_epoch_is_set(moved):
    loader = feedbench.open_loader(moved, size=16)
    first, second = (next(iter(loader))[0] for _ in range(2))
    loader.set_epoch(0)
    assert not torch.equal(first, second)
    assert all(torch.equal(next(iter(loader))[0], first) for _ in range(2))


def test_ranks_get_equal_batches_by_repeating(moved):
    loaders = [feedbench.open_loader(moved, batch_size=11, size=16, rank=rank, world_size=2) for rank in range(2)]
    assert [[len(labels) for _, labels in loader] for loader in loaders] == [[11, 1], [11, 1]]


def flip_a_bit(file):
    times, content = file.stat(), bytearray(file.read_bytes())
    content[-100] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    # File systems keep time in ticks, and the copy may have been made within this one.
    while file.stat().st_ctime_ns == times.st_ctime_ns:
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize("suffix", ["h5", "npz"])
@pytest.mark.parametrize("damage", [flip_a_bit, os.unlink, lambda file: os.truncate(file, 300)])
def test_a_damaged_shard_is_refused_by_name(moved, damage, suffix):
    feedbench.open_loader(moved)
    damage(moved / f"train-00001.{suffix}")
    with pytest.raises(UserError, match="the shard train-00001 is damaged"):
        feedbench.open_loader(moved)


def test_mistakes_are_explained(moved, tmp_path):
    with pytest.raises(UserError, match='did you mean "val"'):
        feedbench.open_loader(moved, split="valid")
    with pytest.raises(ValueError, match="rank 2 is not below world_size 2"):
        feedbench.open_loader(moved, rank=2, world_size=2)
    with pytest.raises(UserError, match="not an export"):
        feedbench.open_loader(tmp_path)
    write_json(moved / "feedbench.json", read_json(moved / "feedbench.json") | {"format_version": 99})
    with pytest.raises(UserError, match="newer feedbench"):
        feedbench.open_loader(moved)


def test_the_export_survives_the_cache_and_only_a_lost_shard_is_written_again(exported):
    folder = exported.path("export").resolve()
    before = {file: facts for file, facts in snapshot(folder).items() if file.suffix == ".h5"}
    SnakemakeWorkspace(exported.folder).run("export", "--delete-all-output", **exported.settings)
    shutil.rmtree(exported.folder / "results/cache")
    (folder / "train-00001.npz").unlink()
    exported.run("export", **exported.settings)
    after = snapshot(folder)
    assert [file.name for file in before if after[file] != before[file]] == ["train-00001.h5"]
    assert all(after[file][0] == before[file][0] for file in before)


def test_an_export_from_other_settings_is_not_shown_as_the_current_one(exported):
    other = exported.settings | {"export": {"store": "lmdb", "encoding": "raw"}}
    stale = exported.run("results/run/tables/quarantine.csv", **other)
    current = exported.run("export", **exported.settings)
    assert ("open_loader(" in stale, "is from earlier settings" in stale) == (False, True)
    assert ("open_loader(" in current, "from earlier settings" in current) == (True, False)


@pytest.mark.parametrize("store", ["folder", "webdataset", "ffcv"])
def test_other_stores_are_exported_whole(exported, workspace, store):
    settings = exported.settings | {"export": {"store": store, "encoding": "raw-48", "shard_samples": 10}}
    workspace.run("export", **settings)
    labels = [labels for _, labels in feedbench.open_loader(workspace.path("export"), batch_size=4, workers=2)]
    assert torch.cat(labels).bincount().tolist() == [7, 8, 8]
    expected = {"folder": ["train", "val"], "ffcv": ["train.ffcv", "val.ffcv"]}.get(store)
    found = sorted(each.name for each in workspace.path("export").glob("[tv]*") if each.suffix != ".npz")
    assert found == (expected or ["train-00000.tar", "train-00001.tar", "train-00002.tar", "val-00000.tar"])


def test_training_imports_nothing_above_loading_and_no_library_of_the_workflow(moved):
    script = (
        "import sys, feedbench; list(feedbench.open_loader(sys.argv[1], fields=['path', 'crop'], mean=0.5));"
        "feedbench.open_dataset(sys.argv[1])[0];"
        "[list(feedbench.open_loader(path, workers=0)) for path in sys.argv[2:]]; print(*sys.modules)"
    )
    images = make_class_folders(moved.parent / "images", per_class=1)
    others = [convert(images, store, "raw", moved.parent / store) for store in RELEASED_STORES]
    command = [sys.executable, "-c", script, moved, *others]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "feedbench.loading.engines.threads" in modules
    assert not {"snakemake", "matplotlib", "pandas"} & set(modules)
    assert not {f"feedbench.{layer}" for layer in ("preparing", "studies", "presenting", "workflow")} & set(modules)


def test_the_example_trains_for_an_epoch_despite_an_image_without_a_class(from_table):
    command = [sys.executable, ROOT / "examples/train.py", from_table.path("export"), "--batch-size", "1"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.fullmatch(r"rank 0, epoch 0: 20 samples in 20 batches, loss \d\.\d+\n", printed)


def test_the_example_trains_under_torchrun_with_two_ranks(moved):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    printed = run_ranks(*torchrun, "--master-port", 29500, ROOT / "examples/train.py", moved, "--batch-size", 8)
    assert sorted(re.findall(r"rank (\d), epoch 0: 12 samples in 2 batches", printed)) == ["0", "1"]


@pytest.fixture(scope="module")
def from_table(tmp_path_factory):
    """test comes first, the last picture of train has no class, and the only one of val is broken."""
    root = tmp_path_factory.mktemp("table")
    files = sorted(make_class_folders(root / "images").glob("*/*"))
    lines = [
        f"{file},{file.parent.name * (place < 23)},{'train' if place > 3 else 'test'}"
        for place, file in enumerate(files)
    ]
    (root / "broken.jpg").write_bytes(b"")
    (root / "labels.csv").write_text("\n".join(["path,label,split", *lines, "broken.jpg,ant,val"]))
    workspace = Workspace(root / "work")
    workspace.printed = workspace.run("export", images=root / "labels.csv", export={"store": "lmdb", "encoding": "raw"})
    return workspace


def test_train_is_the_first_split_wherever_a_table_lists_it(from_table):
    assert sorted(feedbench.open_loader(from_table.path("export")).indices) == list(range(4, 24))


@pytest.mark.parametrize("gap", ["leaves out 1 quarantined image", "has no split val", "has 1 image without a class"])
def test_what_the_export_lacks_is_told(from_table, gap):
    assert gap in from_table.printed
