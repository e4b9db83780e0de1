"""Damage, interrupts and limits end in a message, never in wrong or missing batches."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import psutil
import pytest
from exports import COUNT, export, index_in, make_marked

import feedbench
from feedbench.errors import UserError
from feedbench.loading.stores.locks import LIBRARY_LOCK


def opened(folder, **options):
    return feedbench.open_loader(folder, **{"size": 8, "batch_size": 4, "workers": 1, **options})


def seen(batches):
    return sorted(index for images, _ in batches for index in index_in(images))


def workers():
    return {each for each in psutil.Process().children() if each.name() == "pt_data_worker"}


def overwrite(file):
    before = file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == before:  # File systems keep time in ticks.
        file.write_bytes(bytes(file.stat().st_size))


@pytest.mark.parametrize("damage", [overwrite, lambda file: os.truncate(file, 100)])
@pytest.mark.parametrize("store", ["folder", "hdf5_packed", "lmdb", "webdataset", "ffcv"])
def test_a_shard_damaged_between_epochs_is_refused(marked, tmp_path, store, damage):
    folder = shutil.copytree(marked(store), tmp_path / "copy")
    loader, dataset = opened(folder, workers=0), feedbench.open_dataset(folder)
    assert len(seen(loader)) == len(list(dataset)) == COUNT
    damage(next(file for file in folder.rglob("*") if file.suffix in (".ppm", ".h5", ".lmdb", ".tar", ".ffcv")))
    with pytest.raises(UserError, match=r"the shard train\S* is damaged"):
        next(iter(loader))
    if store != "folder" or damage is not overwrite:
        with pytest.raises(UserError, match=r"is damaged|has changed since the export"):
            list(dataset)


def test_a_shard_replaced_by_an_intact_copy_is_opened_again(marked, tmp_path):
    folder = shutil.copytree(marked(), tmp_path / "copy")
    loader, shard = opened(folder), folder / "train-00001.h5"
    list(loader)
    old = shard.rename(tmp_path / "old")
    shutil.copy(old, shard)
    overwrite(old)
    assert seen(loader) == list(range(COUNT))


def test_the_ranks_divide_the_files_of_a_folder_export(marked, monkeypatch):
    folder, looked_at, stat = marked("folder"), [], Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **more: looked_at.append(path) or stat(path, **more))
    for rank in range(3):
        next(iter(opened(folder, rank=rank, world_size=3)))
    assert len([path for path in looked_at if path.suffix == ".ppm"]) == COUNT


def test_a_fork_waits_for_a_thread_that_is_inside_hdf5(marked):
    loader, inside, forking = opened(marked("pytables"), engine="torch"), threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)

    def read():
        with LIBRARY_LOCK:
            inside.set()
            forking.wait()

    threading.Thread(target=read, daemon=True).start()
    inside.wait()
    other = iter(opened(marked("pytables"), workers=2))
    assert seen(loader) == seen(other) == list(range(COUNT))


def test_more_shards_than_descriptors_are_read(tmp_path):
    table = make_marked(tmp_path / "images")
    folders = [export(tmp_path / "work", table, store, shard_samples=1) for store in ("hdf5", "lmdb", "hdf5_packed")]
    script = (
        "import resource, sys, feedbench; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40));"
        "print([sum(len(labels) for _, labels in feedbench.open_loader(path, size=8, workers=3))"
        " for path in sys.argv[1:]])"
    )
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert done.stdout == f"{[COUNT] * 3}\n", done.stderr


def test_a_webdataset_rank_reads_only_its_own_part(tmp_path):
    folder = export(tmp_path / "work", make_marked(tmp_path / "images"), "webdataset", "raw", shard_samples=COUNT)
    list(opened(folder, workers=0))
    loader, before = (
        opened(folder, workers=0, rank=7, world_size=8, pad=False),
        psutil.Process().io_counters().read_chars,
    )
    assert len(seen(loader)) == 5
    assert psutil.Process().io_counters().read_chars - before < (folder / "train-00000.tar").stat().st_size / 4


@pytest.mark.parametrize(("engine", "count"), [("threads", 1), ("torch", 0), ("torch", 1)])
def test_stop_iteration_in_a_transform_is_an_error(marked, engine, count):
    with pytest.raises(UserError, match="the transform raised StopIteration"):
        list(opened(marked(), engine=engine, workers=count, transform=lambda _: next(iter(()))))


def test_later_epochs_survive_a_caught_ctrl_c(marked):
    before, loader = workers(), opened(marked(), engine="torch", workers=2)
    batches = iter(loader)
    list(islice(batches, 2))
    for worker in (started := workers() - before):
        worker.send_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        batches.throw(KeyboardInterrupt)
    assert (len(started), seen(loader), seen(loader)) == (2, list(range(COUNT)), list(range(COUNT)))


@pytest.mark.parametrize("store", ["hdf5_packed", "webdataset"])
def test_close_in_mid_epoch_ends_the_workers_and_loses_no_sample(marked, store):
    before, loader = workers(), opened(marked(store), engine="torch", workers=2)
    batches = iter(loader)
    first = list(islice(batches, 3))
    assert len(workers() - before) == 2
    loader.close()
    assert workers() <= before
    assert seen([*first, *batches]) == list(range(COUNT))
