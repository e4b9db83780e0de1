"""NumPy's, IDX and MATLAB files, Arrow folders and tars of tars, and the containers that are only named."""

import gzip
import io
import json
import pickle
import struct
import zipfile
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa
import pytest
from datasets_as_published import (
    CLASSES,
    SAMPLES,
    delivered,
    exported,
    listing_of,
    matlab,
    places,
    png,
    verified_baseline,
    write_files,
    write_tar,
    write_zip,
)
from in_process import InProcess
from PIL import Image

import feedbench
from feedbench.errors import UserError
from feedbench.preparing.sources import members

FASHION = Path("/usr/share/datasets/fashion-mnist")
SPLITS = {
    name: (np.stack([Image.open(io.BytesIO(each[2])) for each in own]), np.array([each[1] for each in own], np.uint8))
    for name, own in (("train", SAMPLES[:12]), ("val", SAMPLES[12:]))
}


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def one_npz(root):
    arrays = {
        f"{split}_{name}": each
        for split, own in SPLITS.items()
        for name, each in zip(("images", "labels"), own, strict=True)
    }
    np.savez_compressed(root / "pets.npz", **arrays)
    return root / "pets.npz"


def npy_files(root):
    for split, (pixels, labels) in SPLITS.items():
        np.save(root / f"x_{split}.npy", np.asfortranarray(pixels.transpose(0, 3, 1, 2)))
        np.save(root / f"y_{split}.npy", np.array(CLASSES)[labels])
    return root


def idx_files(root):
    """With the unpacked copy that torchvision leaves."""
    for split, (pixels, labels) in SPLITS.items():
        write_files(
            root,
            {f"{split}-images-idx4-ubyte.gz": gzip.compress(idx(pixels)), f"{split}-labels-idx1-ubyte": idx(labels)},
        )
        write_files(root, {f"{split}-labels-idx1-ubyte.gz": gzip.compress(idx(labels))})
    return root


def matlab_files(root):
    """With the samples last, as SVHN has them."""
    return write_files(
        root, {f"{split}_32.mat": matlab(X=np.moveaxis(x, 0, -1), y=y[:, None]) for split, (x, y) in SPLITS.items()}
    )


def arrow_folders(root):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": CLASSES}}}})}
    for split in SPLITS:
        rows = [{"image": {"bytes": file, "path": ""}, "label": label} for own, label, file in SAMPLES if own == split]
        table = pa.Table.from_pylist(rows).replace_schema_metadata(metadata)
        (root / split).mkdir()
        for name in ("data-00000-of-00001", "cache-0123abcd"):
            with pa.ipc.new_stream(str(root / split / f"{name}.arrow"), table.schema) as writer:
                writer.write_table(table, max_chunksize=5)
    return root


def tar_of(files, scratch):
    return write_tar(scratch / "inner", files).read_bytes()


def tar_of_tars(root):
    inner = {
        f"{split}/{name}.tar": tar_of(
            {f"{n}.png": each[2] for n, each in enumerate(SAMPLES) if each[:2] == (split, label)}, root
        )
        for split in SPLITS
        for label, name in enumerate(CLASSES)
    }
    return write_tar(root / "pets.tar.gz", inner, "w:gz")


@pytest.fixture(scope="module")
def from_a_folder(tmp_path_factory):
    work = tmp_path_factory.mktemp("folder")
    files = {f"{split}/{CLASSES[label]}/{n}.png": file for n, (split, label, file) in enumerate(SAMPLES)}
    return delivered(exported(write_files(work / "pets", files), work))


@pytest.mark.parametrize("form", [one_npz, npy_files, idx_files, matlab_files, arrow_folders, tar_of_tars])
def test_a_container_delivers_what_the_folder_does(form, from_a_folder, tmp_path):
    (tmp_path / "source").mkdir()
    images = form(tmp_path / "source")
    assert delivered(exported(images, tmp_path / "work")) == from_a_folder
    if form in (one_npz, arrow_folders, tar_of_tars):
        assert verified_baseline(images, tmp_path / "work")


def test_a_changed_array_is_noticed(tmp_path):
    for labels in ([0, 1, 1], [1, 0, 0]):
        np.savez(tmp_path / "a.npz", x=np.zeros((3, 8, 8), np.uint8), y=labels)
        assert (
            InProcess(tmp_path / "work", images=tmp_path / "a.npz").table("manifest.parquet")["class_id"].tolist()
            == labels
        )


def test_a_folder_with_an_array_for_each_picture_stays_a_folder(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", np.zeros((5, 8, 8)))
    assert places(listing_of(tmp_path)) == ":a :b"


@pytest.mark.skipif(not FASHION.exists(), reason="Debian's dataset-fashion-mnist is not installed")
def test_fashion_mnist_is_listed_as_it_is_installed():
    rows = listing_of(FASHION).entries
    for split, stem in (("train", "train"), ("test", "t10k")):
        labels = gzip.decompress((FASHION / f"{stem}-labels-idx1-ubyte.gz").read_bytes())[8:]
        assert rows["class_id"][rows["split"] == split].tolist() == list(labels)


def test_an_export_of_small_pictures_says_that_they_are_enlarged(tmp_path):
    images, form = one_npz(tmp_path), {"store": "hdf5_packed", "encoding": "original"}
    for loaders, told in (({}, True), ({"size": 20}, False)):
        run = InProcess(tmp_path / "work", images=images, export=form, loaders=loaders)
        assert len(feedbench.open_dataset(run.export())) == 12
        assert ("about 20 pixels across" in (run.folder / run.plan.export.marker).read_text()) == told


def npy_header(shape):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    return header.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a-idx3-ubyte.gz", gzip.compress(struct.pack(">4I", 0x803, 10**6, 999, 999)), "unpack to at least 998 GB"),
        ("a.npy", npy_header((30_000_000, 2, 2)), "more than 20,000,000 images"),
        ("a.npy", npy_header((9, 8, 8)) + bytes(99), "cut short of the 9 rows"),
        ("a.npy", npy_header((9, 784)) + bytes(9 * 784), r"no array holds pictures \(a is \(9, 784\)\)"),
        ("a.mat", b"MATLAB 5.0" + bytes(200), "MATLAB file cannot be read"),
        ("a.arrow", b"\xff" * 4 + bytes(99), "Arrow file is damaged"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_container_that_is_damaged_or_past_a_limit_is_refused_by_its_header(tmp_path, name, content, words):
    with pytest.raises(UserError, match=words):
        listing_of(write_files(tmp_path, {name: content}) / name)


def test_members_of_inner_archives_count_toward_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "MAX_MEMBERS", 9)
    inner = tar_of({f"{n}.png": png(0) for n in range(4)}, tmp_path)
    arrays = write_zip(tmp_path / "a.npz", {f"{n}.npy": b"" for n in range(10)}, zipfile.ZIP_STORED)
    for path in (write_tar(tmp_path / "a.tar", {"a.tar": inner, "b.tar": inner}), arrays):
        with pytest.raises(UserError, match="at least 10 members"):
            listing_of(path)


def test_a_tar_is_opened_one_level_down_and_must_be_whole(tmp_path):
    inner = tar_of({"1.png": png(0), "2.png": png(1)}, tmp_path)
    with pytest.raises(UserError, match=r"If a/b\.tar holds them, unpack it"):
        listing_of(write_tar(tmp_path / "deep.tar", {"a.tar": tar_of({"b.tar": inner}, tmp_path)}))
    with pytest.raises(UserError, match=r"cut\.tar, a\.tar: the archive is damaged or cut short"):
        listing_of(write_tar(tmp_path / "cut.tar", {"a.tar": inner[:1536], "b.tar": inner}))


class Runs:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize("given", ["the file", "its folder", "its archive"])
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("data_batch_1", pickle.dumps(Runs(), 2), "a Python pickle.*numpy.savez"),
        ("train-00000-of-01024", struct.pack("<QI", 300, 7) + b"\x0a" + bytes(303), "TFRecord.*TFRecordDataset"),
        ("shard.00000.mds", bytes(99), "MDS shard.*LocalDataset"),
        ("data.mdb", None, "LMDB database"),
    ],
    ids=["pickle", "TFRecord", "MDS", "LMDB"],
)
def test_a_container_that_is_not_read_is_named_with_the_way_to_convert_it(tmp_path, given, name, content, words):
    if content is None:
        lmdb.open(str(tmp_path / "real")).close()
        content = (tmp_path / "real/data.mdb").read_bytes()
    files = {name: content, "index.json": {}}
    folder = write_files(tmp_path / "source", files)
    with pytest.raises(UserError, match=words):
        listing_of({"the file": folder / name, "its folder": folder}.get(given) or write_tar(tmp_path / "a.tar", files))


def test_another_binary_file_is_not_told_to_set_an_encoding(tmp_path):
    with pytest.raises(UserError, match=r"a binary file; expected CSV, TSV, JSON Lines or Parquet\.$"):
        listing_of(write_files(tmp_path, {"a.bin": np.random.default_rng(0).bytes(999)}) / "a.bin")
