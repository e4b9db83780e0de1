"""Each store opens with its own library and no code of ours, in the layout that docs/reference/export.md gives."""

import h5py
import lmdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import tables
import webdataset
from conversions import convert, engine_of, verified
from PIL import Image
from torchvision.datasets import ImageFolder

from feedbench.errors import UserError
from feedbench.loading.stores.folder import class_folders

LABELS = [0] * 8 + [1] * 8 + [2] * 8


@pytest.fixture
def files(images):
    return [file.read_bytes() for file in sorted(images.glob("*/*"))]


@pytest.fixture
def written(images, tmp_path):
    return lambda store, encoding="original", **options: convert(
        images, store, encoding, tmp_path / "store", shard_samples=24, **options
    )


def test_imagefolder_reads_the_folder(written, images):
    dataset = ImageFolder(written("folder", "raw") / "train")
    assert (dataset.classes, dataset.targets) == (["ant", "bee", "cat"], LABELS)
    assert np.array_equal(dataset[9][0], Image.open(images / "bee/1_001.jpg"))


def test_class_folders_sort_as_their_numbers_and_stay_inside():
    assert class_folders(["2", "10", "../x"]) == ["0-2", "1-10", "2-_._x"]


@pytest.mark.parametrize("compression", ["none", "lzf", "gzip"])
def test_h5py_finds_pixels_under_their_nested_paths(written, images, compression):
    (images / "bee/deep/er").mkdir(parents=True)
    (images / "bee/1_001.jpg").rename(images / "bee/deep/er/é 1.jpg")
    with h5py.File(written("hdf5", "raw", options={"compression": compression}) / "train-00000.h5") as file:
        dataset = file["bee/deep/er/é 1.jpg"]
        assert np.array_equal(dataset[()], Image.open(images / "bee/deep/er/é 1.jpg"))
        assert (dataset.attrs["label"], dataset.compression or "none") == (1, compression)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_hdf5_opens_in_each_worker_with_swmr_and_a_chunk_cache(written, method):
    folder = written("hdf5", "raw", options={"compression": "lzf"})
    engine = engine_of(folder, "torch", start_method=method, hdf5={"swmr": True, "chunk_cache": 2**22})
    assert verified(engine, folder) > 0.5


def test_h5py_reads_the_packed_file(written, files):
    with h5py.File(written("hdf5_packed") / "train-00000.h5") as file:
        offsets = file["offsets"][()]
        assert [file["data"][offsets[i] : offsets[i + 1]].tobytes() for i in range(24)] == files
        assert file["labels"][()].tolist() == LABELS


def test_pytables_reads_its_file(written, files):
    with tables.open_file(written("pytables") / "train-00000.h5") as file:
        assert [row.tobytes() for row in file.root.images] == files
        assert file.root.labels.read().tolist() == LABELS


def test_lmdb_reads_its_file(written, files):
    path = str(written("lmdb") / "train-00000.lmdb")
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as database, database.begin() as transaction:
        count = int(transaction.get(b"num-samples"))
        assert [transaction.get(b"image-%09d" % i) for i in range(count)] == files
        assert [int(transaction.get(b"label-%09d" % i)) for i in range(count)] == LABELS


def test_pyarrow_reads_the_parquet_file(written, files):
    table = pq.read_table(written("parquet") / "train-00000.parquet").to_pydict()
    assert [image["bytes"] for image in table["image"]] == files
    assert (table["label"], table["image"][0]["path"]) == (LABELS, "ant/0_000.jpg")


def test_webdataset_decodes_the_tar_file(written, images):
    dataset = webdataset.WebDataset(str(written("webdataset") / "train-00000.tar"), shardshuffle=False)
    samples = list(dataset.decode("rgb8").to_tuple("jpg", "cls"))
    assert [label for _, label in samples] == LABELS
    assert np.array_equal(samples[9][0], Image.open(images / "bee/1_001.jpg"))


def test_the_ffcv_file_equals_that_of_ffcvs_own_writer(images, tmp_path):
    pytest.importorskip("ffcv")
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    # Three of these do not fit in one page.
    for number in range(3):
        Image.open(images / f"bee/1_00{number}.jpg").resize((1100, 1000)).save(images / f"bee/1_00{number}.jpg")
    writer = DatasetWriter(str(tmp_path / "stock.ffcv"), {"image": RGBImageField(), "label": IntField()}, num_workers=1)
    writer.from_indexed_dataset(ImageFolder(images))
    ours = convert(images, "ffcv", "raw", tmp_path / "store") / "train-00000.ffcv"
    assert ours.read_bytes() == (tmp_path / "stock.ffcv").read_bytes()


def test_stock_ffcv_loads_jpeg_files_that_were_stored_unchanged(written, images):
    pytest.importorskip("ffcv")
    from ffcv.fields.decoders import CenterCropRGBImageDecoder
    from ffcv.loader import Loader

    pipelines = {"image": [CenterCropRGBImageDecoder((72, 72), 1.0)]}
    ((pictures, labels),) = Loader(str(written("ffcv") / "train-00000.ffcv"), 24, num_workers=1, pipelines=pipelines)
    assert labels.flatten().tolist() == LABELS
    expected = np.asarray(Image.open(images / "ant/0_000.jpg"))[:, 12:84]
    assert np.abs(np.asarray(pictures[0]).astype(int) - expected).mean() < 2


def test_a_side_that_ffcv_cannot_hold_is_named(images, tmp_path):
    Image.new("RGB", (66000, 1)).save(images / "cat/long.png")
    with pytest.raises(UserError, match=r"cat/long\.png: FFCV cannot hold"):
        convert(images, "ffcv", "raw", tmp_path / "store")
