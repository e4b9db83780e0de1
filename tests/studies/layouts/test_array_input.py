import gzip
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from feedbench.errors import UserError
from feedbench.preparing.sources import array_files
from feedbench.studies.layouts.arrays import draw_rows
from feedbench.studies.layouts.pairing import find_pairs

X = np.random.default_rng(0).integers(0, 256, (12, 4, 3), np.uint8)
Y = np.arange(100, 112, dtype=np.uint8)
FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx(array, code=0x08):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def load(*paths):
    found = find_pairs(paths)
    return draw_rows(found, found.count, 0)


def npy_files(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / name, array)


def mnist(folder, pack=gzip.compress, suffix=".gz", dash="-"):
    for split, rows in (("train", slice(8)), ("t10k", slice(8, None))):
        (folder / f"{split}-images{dash}idx3-ubyte{suffix}").write_bytes(pack(idx(X[rows])))
        (folder / f"{split}-labels{dash}idx1-ubyte{suffix}").write_bytes(pack(idx(Y[rows])))


def gzipped(folder):
    for file in list(folder.iterdir()):
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()


SAVED = {
    "npy": lambda folder: npy_files(folder, images=X, labels=Y),
    "npy without telling names": lambda folder: npy_files(folder, b=X, a=Y),
    "npy in Fortran order": lambda folder: npy_files(folder, X=np.asfortranarray(X), y=Y),
    "big-endian npy": lambda folder: npy_files(folder, x=X.astype(">f4"), y=Y.astype(">i2")),
    "npy in camel case": lambda to: npy_files(to, trainX=X[:8], trainY=Y[:8], testX=X[8:], testY=Y[8:]),
    "gzipped npy": lambda folder: (npy_files(folder, x=X, y=Y), gzipped(folder)),
    "Keras' npz": lambda to: np.savez(to / "data.npz", x_test=X[8:], y_test=Y[8:], x_train=X[:8], y_train=Y[:8]),
    "compressed npz without names": lambda folder: np.savez_compressed(folder / "images.npz", Y, X),
    "an npz for each": lambda to: (np.savez(to / "k-imgs.npz", X), np.savez(to / "k-labels.npz", Y)),
    "gzipped npz": lambda folder: (np.savez(folder / "set.npz", x=X, y=Y), gzipped(folder)),
    "gzipped IDX": mnist,
    "plain IDX with dots": lambda folder: mnist(folder, bytes, "", "."),
    "IDX that a browser unzipped": lambda folder: mnist(folder, bytes),
    "torchvision's folder": lambda folder: (mnist(folder), mnist(folder, bytes, "")),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_samples(tmp_path, monkeypatch, way):
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 60)
    SAVED[way](tmp_path)
    (tmp_path / "README.txt").write_text("about the data")
    (tmp_path / "._x.npy").write_bytes(b"clutter")
    arrays, labels = load(tmp_path)
    assert arrays.tolist() == X.tolist()
    assert labels.tolist() == Y.tolist()
    assert arrays.dtype.isnative


def test_a_sample_is_seeded_and_keeps_each_array_with_its_label(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 24)
    mnist(tmp_path)
    found = find_pairs([tmp_path])
    arrays, labels = draw_rows(found, 5, seed=1)
    assert len(set(labels)) == 5
    assert arrays.tolist() == X[labels - 100].tolist()
    assert labels.tolist() == draw_rows(found, 5, seed=1)[1].tolist() != draw_rows(found, 5, seed=2)[1].tolist()


def test_a_sample_of_a_file_in_fortran_order_does_not_load_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 2**15)
    saved = np.random.default_rng(0).integers(0, 256, (4000, 25, 40), np.uint8)
    npy_files(tmp_path, x=np.asfortranarray(saved))
    (stored,) = array_files.arrays_in(tmp_path / "x.npy")
    tracemalloc.start()
    try:
        arrays, peak = array_files.read_rows(stored, np.array([1, 3999])), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(arrays, saved[[1, 3999]])
    assert peak < saved.nbytes / 2


def test_names_become_class_numbers_and_missing_labels_the_samples_number(tmp_path):
    npy_files(tmp_path, x=X[:3], y=np.array(["dog", "cat", "dog"]))
    assert load(tmp_path)[1].tolist() == [1, 0, 1]
    assert load(tmp_path / "x.npy")[1].tolist() == [0, 1, 2]


def test_arrays_that_are_not_used_are_named(tmp_path):
    np.savez(tmp_path / "set.npz", x=X, y=Y, mean=X[0])
    assert find_pairs([tmp_path]).left_out == [f'{tmp_path}/set.npz, array "mean"']


REFUSED = {
    "12 arrays, but .* has 11 labels": lambda folder: npy_files(folder, x=X, y=Y[:11]),
    "pickled objects.*ragged": lambda folder: npy_files(folder, x=np.array([X[0], X[1, :2]], object), y=Y[:2]),
    'array "y" holds pickled': lambda folder: np.savez(folder / "set.npz", x=X, y=Y.astype(object)),
    "is a pickle": lambda folder: (folder / "mnist.pkl.gz").write_bytes(gzip.compress(pickle.dumps((X, Y)))),
    r"ragged: .*\(2, 3\).*\(4, 3\)": lambda to: npy_files(to, x_train=X, y_train=Y, x_test=X[:, :2], y_test=Y),
    "save them as one type": lambda to: npy_files(to, x_train=X, y_train=Y, x_test=X / 255, y_test=Y),
    "x_test.npy has no labels": lambda folder: npy_files(folder, x_train=X, y_train=Y, x_test=X),
    "named after different splits": lambda folder: npy_files(folder, x_train=X, y_test=Y),
    "image_0.npy has no labels.*stack": lambda folder: npy_files(folder, image_0=X[0], image_1=X[1]),
    "cannot tell the arrays from the labels": lambda folder: npy_files(folder, a=X, b=X),
    "expected integers, floats or booleans": lambda folder: npy_files(folder, x=X.astype(str), y=Y),
    r"has the shape \(0, 4, 3\)": lambda folder: npy_files(folder, x=X[:0], y=Y[:0]),
    "cut short of the 12 rows": lambda folder: (folder / "images").write_bytes(idx(X)[:-1]),
    "holds more than the 12 rows": lambda folder: (folder / "images").write_bytes(idx(X) + b"\0"),
    "damaged or cut short": lambda folder: (folder / "images.gz").write_bytes(gzip.compress(idx(X))[:-9]),
    "x.npy is empty": lambda folder: (folder / "x.npy").touch(),
    "holds no .npy, .npz or IDX file": lambda folder: (folder / "notes.txt").write_text("nothing"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arrays_are_refused_with_the_cause(tmp_path, message):
    REFUSED[message](tmp_path)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.skipif(not FASHION.exists(), reason="Debian's dataset-fashion-mnist is not installed")
def test_fashion_mnist_has_7000_images_of_each_class():
    arrays, labels = load(FASHION)
    assert arrays.shape == (70_000, 28, 28)
    assert np.bincount(labels).tolist() == [7000] * 10
    assert arrays[-1].tobytes() == gzip.decompress((FASHION / "t10k-images-idx3-ubyte.gz").read_bytes())[-784:]
