"""A store is spoilt between encoding and packing, as a faulty writer would, and its engine must not pass."""

import numpy as np
import pytest
from conversions import encode, engine_of, pack, verified
from pictures import make_class_folders
from PIL import Image

from feedbench.loading.engines.order import shuffle_quality
from feedbench.loading.stores.dataset import read_catalogue, write_catalogue
from feedbench.loading.stores.protocol import as_array, raw_pixels, to_raw
from feedbench.studies.loaders.verification import VerificationError


def swap_colours(rows, pictures):
    return rows, [pixels[..., ::-1] for pixels in pictures]


def shift_labels(rows, pictures):
    return {**rows, "class_id": np.roll(rows["class_id"], 1)}, pictures


def drop_a_sample(rows, pictures):
    return {name: values[1:] for name, values in rows.items()}, pictures[1:]


def repeat_a_sample(rows, pictures):
    return {name: np.append(values, values[:1]) for name, values in rows.items()}, [*pictures, pictures[0]]


def exchange_two_pictures(rows, pictures):
    pictures[0], pictures[8] = pictures[8], pictures[0]
    return rows, pictures


def mirror(rows, pictures):
    return rows, [pixels[:, ::-1] for pixels in pictures]


def spoilt(images, folder, store, spoil):
    classes = encode(images, "raw", folder)
    rows, data = read_catalogue(folder / "part.npz"), as_array((folder / "part.bin").read_bytes())
    contents = np.split(data, np.cumsum(rows["nbytes"])[:-1])
    rows, pictures = spoil(rows, list(map(raw_pixels, contents, rows["width"], rows["height"])))
    write_catalogue(folder / "part.npz", rows)
    (folder / "part.bin").write_bytes(b"".join(map(to_raw, pictures)))
    return pack(folder, store, classes)


@pytest.mark.parametrize(("store", "engine"), [("hdf5_packed", "threads"), ("parquet", "torch")])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (swap_colours, "red and blue are swapped"),
        (shift_labels, "3 labels are wrong"),
        (drop_a_sample, "1 of the samples never arrived, such as index 0"),
        (repeat_a_sample, "25 samples arrived in an epoch of 24"),
        (exchange_two_pictures, "index [08] arrived with another picture"),
        (mirror, "another picture"),
    ],
)
def test_a_spoilt_store_is_caught(images, tmp_path, store, engine, spoil, message):
    folder = spoilt(images, tmp_path / "store", store, spoil)
    with pytest.raises(VerificationError, match=message):
        verified(engine_of(folder, engine), folder)


def test_a_swap_shows_though_most_pictures_are_grey(tmp_path):
    images = make_class_folders(tmp_path / "images")
    for file in sorted(images.glob("*/*"))[2:]:
        Image.open(file).convert("L").save(file)
    folder = spoilt(images, tmp_path / "store", "lmdb", swap_colours)
    with pytest.raises(VerificationError, match="swapped"):
        verified(engine_of(folder, "threads"), folder)


def test_shuffle_quality_runs_from_none_to_uniform():
    assert shuffle_quality(np.arange(1000)) == 0
    assert shuffle_quality(np.random.default_rng(0).permutation(10_000)) == pytest.approx(1, abs=0.02)
