"""The shared tests of engines, on the real DALI, LitData and Lance; and what is particular to each."""

import os
import shutil

import numpy as np
import pytest
import torch
from conversions import convert, engine_of, engines_of, verified
from pictures import make_class_folders
from PIL import Image

import feedbench
from feedbench.errors import UserError
from feedbench.files import write_json
from feedbench.loading.samples.export import ExportSamples
from tests.loading.engines.test_engines import (  # noqa: F401
    indices,
    test_an_abandoned_iterator_leaves_no_thread_or_process,
    test_epochs_differ_repeat_by_number_and_keep_their_batches,
    test_ranks_share_the_samples_in_equal_batches,
)
from tests.loading.test_changing_exports import overwritten

KINDS = [("folder", "dali"), ("webdataset", "dali"), ("litdata", "litdata"), ("lance", "threads")]
KINDS += [("folder", "dali_gpu")] * torch.cuda.is_available()
every_kind = pytest.mark.parametrize(("store", "name"), KINDS)
dalis_stores = pytest.mark.parametrize("store", ["folder", "webdataset"])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("a {b} 'c' é")
    images = make_class_folders(root / "images", per_class=9)
    return {store: convert(images, store, "original", root / store) for store in dict(KINDS)}


@pytest.fixture(params=KINDS, ids="-".join)
def make(request, stores):
    store, name = request.param
    return lambda **settings: engine_of(stores[store], name, **settings)


def by_index(loader):
    return {int(index): image for images, _, more in loader for image, index in zip(images, more["index"], strict=True)}


@every_kind
@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_resumes_with_the_same_batches(stores, store, name, workers):
    def opened():
        return feedbench.open_loader(stores[store], engine=name, batch_size=4, workers=workers, size=32, seed=0)

    whole, interrupted, resumed = list(opened()), opened(), opened()
    batches = iter(interrupted)
    first = [next(batches) for _ in range(3)]
    resumed.load_state_dict(interrupted.state_dict())
    for ours, theirs in zip([*first, *resumed], whole, strict=True):
        assert all(map(torch.equal, ours, theirs))


@every_kind
def test_views_show_the_crops_that_threads_shows(stores, store, name):
    views = [
        {"size": (24, 40), "scale": (0.3, 1)},
        {"size": 32, "pipeline": "eval"},
        {"pipeline": "resize", "size": 20},
    ]

    def crops(folder, engine):
        settings = {"views": views, "fields": ["index"], "dtype": torch.float32, "seed": 0}
        loader = feedbench.open_loader(folder, engine=engine, **settings)
        return by_index((zip(*images, strict=True), labels, more) for images, labels, more in loader)

    ours, theirs = crops(stores["folder"], "threads"), crops(stores[store], name)
    errors = [(a - b).abs().mean() for index in ours for a, b in zip(ours[index], theirs[index], strict=True)]
    assert len(errors) == 81
    assert max(errors) < 2 / 255


@dalis_stores
@pytest.mark.parametrize("encoding", ["jpeg-48-90", "raw-48", "tiled"])
def test_dali_delivers_each_encoding(store, encoding, images, tmp_path):
    folder = convert(images, store, encoding, tmp_path / "store")
    assert verified(engine_of(folder, "dali"), folder) > 0.1


@dalis_stores
def test_dali_delivers_awkward_files_upright_and_in_their_colours(store, real_data, tmp_path):
    folder = convert(real_data / "awkward/images", store, "original", tmp_path / "store")
    for pipeline in ("resize", "eval", "train"):
        assert verified(engine_of(folder, "dali", pipeline=pipeline, size=224), folder) > 0.1


def test_dali_reads_a_folder_by_weights(stores):
    weights = np.arange(27) == 5
    loader = feedbench.open_loader(stores["folder"], engine="dali", weights=weights * 1.0, fields=["index"], size=32)
    assert list(by_index(loader)) == [5]


def test_the_index_for_dali_is_the_one_that_its_own_tool_writes(stores, tmp_path):
    from wds2idx import IndexCreator

    from feedbench.loading.engines.dali import write_indexes

    (archive,), (index,) = write_indexes(ExportSamples(stores["webdataset"]), np.arange(10, 20), tmp_path)
    with IndexCreator(archive, str(tmp_path / "stock"), verbose=False) as creator:
        creator.create_index()
    ours, theirs = ((tmp_path / each).read_text().splitlines() for each in (index, "stock"))
    assert ours[0] == theirs[0] == "v1.2 10"
    assert all(line in stock for line, stock in zip(ours, theirs, strict=True))


def test_dali_names_what_it_cannot_read(images, tmp_path):
    folder = convert(images, "folder", "original", tmp_path / "store")
    next((folder / "train/bee").iterdir()).write_bytes(b"no picture")
    with pytest.raises(UserError, match="store: DALI cannot read it"):
        list(engine_of(folder, "dali").epoch(0))
    with pytest.raises(UserError, match="cannot decode yuv"):
        engine_of(convert(images, "folder", "yuv-48", tmp_path / "yuv"), "dali")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_export_for_dali_gpu_opens_without_a_gpu(stores, tmp_path):
    folder = shutil.copytree(stores["folder"], tmp_path / "export")
    write_json(folder / "loader.json", {"engine": "dali_gpu"})
    assert sum(len(labels) for _, labels in feedbench.open_loader(folder)) == 27
    with pytest.raises(UserError, match="needs a GPU that torch can use"):
        next(iter(feedbench.open_loader(folder, engine="dali_gpu")))


def test_litdata_arrives_in_the_order_of_its_stock_loader(stores, monkeypatch):
    ours = [indices(engine_of(stores["litdata"], "litdata", workers=0, seed=3).epoch(number)) for number in range(2)]
    from litdata import StreamingDataLoader, StreamingDataset

    assert os.environ["LITDATA_DISABLE_VERSION_CHECK"] == "1"
    stock = StreamingDataLoader(StreamingDataset(stores["litdata"] / "train-00000.litdata", shuffle=True, seed=3))
    assert ours == [[int(batch["index"]) for batch in stock] for _ in range(2)]
    # The launcher's variables must not divide the epoch a second time.
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert indices(engine_of(stores["litdata"], "litdata", workers=0, seed=3).epoch(0)) == ours[0]


@pytest.mark.parametrize(("store", "name", "method"), [("lance", "torch", "fork"), ("litdata", "litdata", "spawn")])
def test_workers_that_are_not_forked_read_it(stores, store, name, method):
    engine = engine_of(stores[store], name, workers=1, start_method=method)
    assert engine.settings.start_method == "spawn"
    assert verified(engine, stores[store]) > 0.1


@pytest.mark.parametrize("store", ["lance", "litdata"])
def test_open_dataset_reads_any_position(stores, store):
    dataset = feedbench.open_dataset(stores[store])
    for position, name in ((20, "cat/2_002.jpg"), (3, "ant/0_003.jpg")):
        assert np.array_equal(dataset[position][0], Image.open(stores[store].parent / "images" / name))


def test_an_export_that_is_overwritten_in_mid_epoch_gives_no_other_sample(tmp_path):
    overwritten(tmp_path, [*KINDS[:4], ("litdata", "dataset"), ("ffcv", engines_of("ffcv")[-1])])


@every_kind
def test_a_photograph_that_must_be_turned_arrives_upright_or_is_refused(store, name, tmp_path):
    exif, pixels = Image.Exif(), np.zeros((50, 70, 3), np.uint8)
    exif[0x0112], pixels[:, :35] = 6, 255
    (tmp_path / "phone").mkdir()
    Image.fromarray(pixels).save(tmp_path / "phone/1.jpg", exif=exif)
    folder = convert(tmp_path / "phone", store, "original", tmp_path / "export")
    keys = {"engine": name, "pipeline": "resize", "size": 8, "workers": 1}
    if name.startswith("dali"):
        with pytest.raises(UserError, match="photographs to turn"):
            feedbench.open_loader(folder, **keys)
    else:
        ((images, _),) = feedbench.open_loader(folder, **keys)
        assert images[0, :, :3].min() > 240 > 15 > images[0, :, 5:].max()
