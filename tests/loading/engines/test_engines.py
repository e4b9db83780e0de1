import gc
import threading
from collections import Counter
from dataclasses import replace

import h5py
import numpy as np
import psutil
import pytest
import torch
from conversions import convert, encode, engine_of, engines_of, readable_rows, verified
from pictures import make_class_folders
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.engines import ENGINES, store_engines
from feedbench.loading.engines.protocol import Settings, UnsupportedError
from feedbench.loading.stores import STORES
from feedbench.studies.loaders.baselines import baseline_for, load_baseline, traits_of

# Every engine, on a store of each kind that it reads. tests/extras/ has the optional ones.
KINDS = [(store, name) for store in ("hdf5_packed", "webdataset", "parquet", "ffcv") for name in engines_of(store)]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("engines")
    images = make_class_folders(root / "images", per_class=9)
    return {store: convert(images, store, "original", root / store) for store in dict(KINDS)}


@pytest.fixture(params=KINDS, ids="-".join)
def make(request, stores):
    store, name = request.param
    return lambda **settings: engine_of(stores[store], name, **settings)


def indices(batches):
    return [index for batch in batches for index in batch.indices.tolist()]


def test_an_unknown_engine_is_refused(stores):
    with pytest.raises(UserError, match="read by threads or torch, not by dali"):
        engine_of(stores["hdf5_packed"], "dali")
    with pytest.raises(UserError, match='unknown engine "thread"'):
        traits_of("thread")


def test_an_entry_in_the_registry_is_all_that_an_engine_needs(stores, monkeypatch):
    monkeypatch.setitem(ENGINES, "other", replace(ENGINES["threads"], reads=("ffcv",)))
    assert [store for store in STORES if "other" in store_engines(store)] == ["ffcv"]
    assert sorted(indices(engine_of(stores["ffcv"], "other").epoch(0))) == list(range(27))


def test_epochs_differ_repeat_by_number_and_keep_their_batches(make):
    engine = make(batch_size=2)
    kept = [(batch, batch.images.clone()) for batch in engine.epoch(0)]
    first = indices(batch for batch, _ in kept)
    assert (sorted(first), len(kept), len(engine)) == (list(range(27)), 14, 14)
    assert indices(engine.epoch(1)) != first == indices(engine.epoch(0))
    assert Counter(indices(engine.epoch(0, cycles=3))) == dict.fromkeys(range(27), 3)
    assert all(torch.equal(batch.images, copy) for batch, copy in kept)
    assert (kept[0][0].images.dtype, kept[0][0].labels.dtype) == (torch.uint8, torch.int64)


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_share_the_samples_in_equal_batches(make, drop_last):
    ranks = [list(make(rank=rank, world_size=2, batch_size=4, drop_last=drop_last).epoch(3)) for rank in range(2)]
    assert [sorted(len(batch.labels) for batch in rank) for rank in ranks] == [[2, 4, 4, 4][drop_last:]] * 2
    assert len(set(indices(ranks[0] + ranks[1]))) == (24 if drop_last else 27)


def test_an_abandoned_iterator_leaves_no_thread_or_process(make):
    engine = make(batch_size=2)
    list(engine.epoch(0))
    engine.stop()
    before = set(psutil.Process().children()), set(threading.enumerate())
    batches = engine.epoch(0, cycles=50)
    next(batches)
    del batches, engine
    gc.collect()
    for thread in set(threading.enumerate()) - before[1]:
        thread.join(5)
    assert set(psutil.Process().children()) <= before[0]
    assert set(threading.enumerate()) <= before[1]


def test_the_batches_do_not_depend_on_the_workers_or_the_engine(stores):
    settings = [("threads", 1), ("threads", 5), ("torch", 0), ("torch", 2)]
    epochs = [list(engine_of(stores["hdf5_packed"], name, 20, workers, seed=7).epoch(2)) for name, workers in settings]
    images = [torch.cat([batch.images for batch in epoch]) for epoch in epochs]
    assert all(torch.equal(images[0], other) for other in images[1:])


def test_a_long_epoch_keeps_its_pictures_with_their_labels(stores):
    threads, workers = (
        list(engine_of(stores["hdf5_packed"], name, 100, 0, size=8).epoch(1, cycles=90))
        for name in ("threads", "torch")
    )
    assert len(indices(threads)) == 27 * 90
    for ours, theirs in zip(threads, workers, strict=True):
        assert all(map(torch.equal, ours[:3], theirs[:3]))


def test_a_kept_slice_of_a_batch_is_not_overwritten(stores):
    batches = engine_of(stores["hdf5_packed"], "threads", batch_size=2).epoch(0, cycles=4)
    kept = [(part := batch.images[1:, 0].numpy(), part.copy()) for batch in batches]
    assert all(np.array_equal(*pair) for pair in kept)


def test_an_error_in_a_thread_reaches_the_caller_and_names_the_shard(images, tmp_path):
    folder = convert(images, "folder", "original", tmp_path / "store")
    next((folder / "train/bee").iterdir()).write_bytes(b"no picture")
    with pytest.raises(UserError, match=r"store/train, sample \d: cannot be read"):
        list(engine_of(folder, "threads").epoch(0))


@pytest.mark.parametrize("name", ["threads", "torch"])
def test_the_users_transform_runs_on_each_sample(stores, name):
    plain, inverted = (
        next(engine_of(stores["hdf5_packed"], name, transform=transform).epoch(0)).images
        for transform in (None, torch.bitwise_not)
    )
    assert torch.equal(inverted, 255 - plain)
    with pytest.raises(UserError, match="must return a uint8 tensor"):
        next(engine_of(stores["hdf5_packed"], name, transform=torch.Tensor.float).epoch(0))


def test_ffcv_says_that_it_cannot_run_a_transform(stores):
    pytest.importorskip("ffcv")
    with pytest.raises(UnsupportedError, match="cannot run a Python transform"):
        engine_of(stores["ffcv"], "ffcv", transform=torch.bitwise_not)


def test_ffcv_pins_nothing_and_tells_what_its_own_loader_would(stores, monkeypatch):
    ffcv, pinned = pytest.importorskip("ffcv"), []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor.nbytes) or tensor)
    engine = engine_of(stores["ffcv"], "ffcv")
    assert (len(indices(engine.epoch(0))), pinned) == (27, [])
    pipelines = {"image": [pytest.importorskip("ffcv.fields.decoders").RandomResizedCropRGBImageDecoder((32, 32))]}
    list(ffcv.Loader(str(engine.files()[0]), 5, num_workers=1, pipelines=pipelines))
    assert max(pinned) == engine.pinned_bytes == 5 * 5 * 72 * 103 * 3


@pytest.mark.parametrize(("order", "os_cache"), [("quasi_random", False), ("sequential", True)])
def test_ffcvs_order_and_cache_are_settings(stores, order, os_cache):
    pytest.importorskip("ffcv")
    engine = engine_of(stores["ffcv"], "ffcv", pipeline="square", order=order, os_cache=os_cache)
    assert Counter(indices(engine.epoch(0, cycles=2))) == dict.fromkeys(range(27), 2)
    assert (verified(engine, stores["ffcv"]) == 0) == (order == "sequential")


def test_a_stream_shuffles_less_well_than_random_access(tmp_path):
    images = make_class_folders(tmp_path / "images", per_class=80, width=24, height=24)
    folders = [convert(images, store, "raw", tmp_path / store, shard_samples=30) for store in ("lmdb", "webdataset")]
    uniform, streamed = (verified(engine_of(folder, "torch", size=16), folder) for folder in folders)
    assert uniform > 0.85
    assert 0.1 < streamed < 0.7


@pytest.mark.parametrize("kind", ["folder", "table", "hdf5", "hdf5 array", "ffcv"])
def test_the_baseline_reads_each_kind_of_source_in_place(kind, images, tmp_path):
    path, files = images, sorted(images.glob("*/*"))
    if kind == "table":
        path = images / "labels.csv"
        path.write_text("path,label\n" + "".join(f"{file.relative_to(images)},{file.parent.name}\n" for file in files))
    elif kind == "hdf5 array":
        with h5py.File(path := tmp_path / "array.h5", "w") as file:
            file["images"], file["labels"] = (
                [np.asarray(Image.open(each))[:, :96] for each in files],
                np.arange(24) // 8,
            )
    elif kind != "folder":
        pytest.importorskip({"hdf5": "h5py"}.get(kind, kind))
        path = (
            convert(images, kind, "original", tmp_path / "store", shard_samples=24)
            / f"train-00000.{kind.replace('df', '')}"
        )
    encode(path, "original", tmp_path / "references")
    source, rows, _ = readable_rows(path)
    engine = load_baseline(baseline_for(source.kind))(
        source, rows, Settings.from_options(5, 2, {"pipeline": "eval", "size": 32})
    )
    assert verified(engine, tmp_path / "references") > 0.5
