"""Damage, interrupts and limits end in a message, never in wrong or missing batches."""

import ctypes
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
import torch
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


@pytest.mark.parametrize(("engine", "count"), [("threads", 2), ("torch", 0), ("torch", 1)])
def test_a_forked_child_goes_on_with_an_epoch_and_leaves_its_parent_whole(marked, engine, count):
    loader = opened(marked(), engine=engine, workers=count, transform=torch.clone, batch_size=2)
    batches = iter(loader)
    first = list(islice(batches, 2))
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            os._exit(seen([*first, *batches]) + seen(loader) != list(range(COUNT)) * 2)
        finally:
            os._exit(1)
    assert (os.waitpid(child, 0)[1], seen([*first, *batches])) == (0, list(range(COUNT)))


@pytest.mark.parametrize("store", ["hdf5_packed", "webdataset"])
def test_a_batch_larger_than_the_dataset_takes_only_the_datasets_memory(marked, store):
    ((images, _),) = opened(marked(store), size=40, batch_size=10**9)
    assert images.untyped_storage().nbytes() == COUNT * 40 * 40 * 3


@pytest.mark.parametrize(("store", "engine"), [("hdf5_packed", "threads"), ("webdataset", "torch")])
def test_pinned_memory_is_not_used_again_while_a_copy_may_still_read_it(marked, monkeypatch, store, engine):
    """As torch's own pool does, the stand-in keeps each block until the queued copies have run, here at the end."""
    blocks, folder = [], marked(store)

    def pinning(make):
        def made(*arguments, pin_memory=False, **options):
            tensor = make(*arguments, **options)
            blocks.extend([tensor.untyped_storage()] * pin_memory)
            return tensor

        return made

    def pinned(tensor):
        return tensor.data_ptr() in [block.data_ptr() for block in blocks]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "is_pinned", pinned)
    for name in ("empty", "empty_like"):
        monkeypatch.setattr(torch, name, pinning(getattr(torch, name)))
    queued = [
        (tensor.data_ptr(), tensor.nbytes, ctypes.string_at(tensor.data_ptr(), tensor.nbytes))
        for batch in opened(folder, engine=engine, workers=0, pin_memory=True, batch_size=1)
        for tensor in batch
        if pinned(tensor)
    ]
    assert [ctypes.string_at(address, size) == content for address, size, content in queued] == [True] * 2 * COUNT


def test_what_would_be_ignored_cannot_be_assigned(marked):
    loader, dataset = opened(marked()), feedbench.open_dataset(marked())
    for target, name in [(loader, "size"), (loader, "batch_size"), (loader.dataset, "transform"), (dataset, "samples")]:
        with pytest.raises(AttributeError, match=f"setting {name} would not change"):
            setattr(target, name, None)
    for change in (dataset.samples.pop, lambda: dataset.targets.__setitem__(0, 1)):
        with pytest.raises(TypeError, match="would not change"):
            change()
    dataset.transform = lambda image: image.mode
    assert dataset[0][0] == "RGB"


def test_an_export_whose_only_split_is_val_is_not_augmented(tmp_path):
    (tmp_path / "images/val").mkdir(parents=True)
    make_marked(tmp_path / "images/val/a").unlink()
    folder = export(tmp_path / "work", tmp_path / "images")
    (ours,), (plain,) = (opened(folder, batch_size=COUNT, **each) for each in ({}, {"pipeline": "eval"}))
    assert torch.equal(ours[0], plain[0])


@pytest.mark.skipif(sys.platform != "linux" or os.nice(0) > 14, reason="needs priorities for each thread")
def test_the_kernels_threads_give_way_to_the_training_loop(marked):
    def priorities():
        return {each.id: os.getpriority(os.PRIO_PROCESS, each.id) for each in psutil.Process().threads()}

    own, before, batches = os.nice(0), priorities(), iter(opened(marked()))
    next(batches)
    assert (own + 5 in [level for thread, level in priorities().items() if thread not in before], os.nice(0)) == (
        True,
        own,
    )
