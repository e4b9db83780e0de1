"""Runs in different working folders that share a `cache_dir` or an `export.dir`."""

import multiprocessing
import shutil

import pytest
from pictures import make_class_folders
from workflows import TINY_LOADERS, Workspace, snapshot

import feedbench
from feedbench.workflow.owner import identity_of

STORES = "results/run/tables/stores.csv"


def test_a_run_leaves_alone_what_another_has_in_the_same_cache_dir(images, tmp_path):
    settings = {"images": images, "loaders": TINY_LOADERS, "cache_dir": tmp_path / "scratch"}
    first, second = Workspace(tmp_path / "first"), Workspace(tmp_path / "second")
    first.run(STORES, **settings)
    theirs = snapshot(tmp_path / "scratch")
    second.run(STORES, **settings)
    assert snapshot(tmp_path / "scratch").items() > theirs.items()
    assert first.redone(STORES, **settings) == []


def test_a_moved_working_folder_keeps_its_identity_and_a_copy_gets_its_own(tmp_path):
    first = identity_of(tmp_path / "a")
    assert identity_of(shutil.copytree(tmp_path / "a", tmp_path / "copy")) != first
    assert identity_of((tmp_path / "a").rename(tmp_path / "moved")) == first


def export_together(folder, settings, barrier):
    barrier.wait()
    Workspace(folder).run("export", **settings)


@pytest.mark.parametrize("store", ["hdf5_packed", "ffcv"])
def test_runs_that_export_into_the_same_folder_at_once_all_succeed(tmp_path, store):
    images = make_class_folders(tmp_path / "images", per_class=40)
    form = {"dir": tmp_path / "exports", "store": store, "encoding": "jpeg-48-90", "shard_samples": 10}
    # The third differs in what its loader starts from, so it needs a folder of its own.
    sizes, context = (32, 32, 16), multiprocessing.get_context("fork")
    settings = [{"images": images, "export": form, "loaders": {"size": size}} for size in sizes]
    folders, barrier = [tmp_path / f"work{number}" for number in range(3)], context.Barrier(3)
    for folder in folders:
        Workspace(folder).run("results/run/tables/manifest.parquet", images=images)
    runs = [
        context.Process(target=export_together, args=(*each, barrier)) for each in zip(folders, settings, strict=True)
    ]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    assert [run.exitcode for run in runs] == [0, 0, 0]
    assert len(list((tmp_path / "exports").iterdir())) == 2
    for folder, size in zip(folders, sizes, strict=True):
        batches = list(feedbench.open_loader(folder / "results/run/export", fields=["index"], checksums=True))
        assert sorted(index for *_, fields in batches for index in fields["index"].tolist()) == list(range(120))
        assert batches[0][0].shape[-1] == size
