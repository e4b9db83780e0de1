"""What every store in the registry must do. tests/extras/ runs these on the optional ones."""

import csv
import io
import mmap

import numpy as np
import psutil
import pytest
from conversions import convert, encode, engine_of, engines_of, pack, readable_rows, verified
from pictures import make_class_folders
from PIL import Image

from feedbench.loading.extras import EXTRAS
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import read_description
from feedbench.loading.stores.protocol import raw_pixels
from feedbench.measuring.page_cache import evict, resident_pages

every_store = pytest.mark.parametrize("store", [store for store in STORES if store not in EXTRAS])


def stored_pictures(folder):
    """By manifest index, decoded by Pillow."""
    split, pictures = ExportSamples(folder), {}
    for shard in split.shards:
        rows = shard.catalogue
        for place, (content, label) in enumerate(split.store.stream(shard, 0, len(shard))):
            if rows["format"][place] == b"ppm":
                pixels = raw_pixels(content, rows["width"][place], rows["height"][place]).copy()
            else:
                pixels = np.asarray(Image.open(io.BytesIO(content.tobytes())).convert("RGB"))
            pictures[rows["index"][place]] = pixels, label
    return pictures


@every_store
def test_original_keeps_every_pixel_and_label(store, images, tmp_path):
    Image.open(images / "ant/0_000.jpg").save(images / "ant/0_000.png")
    pictures = stored_pictures(convert(images, store, "original", tmp_path / "a {b} 'c' é"))
    files = sorted(images.glob("*/*"))
    assert sorted(pictures) == list(range(25))
    for index, file in enumerate(files):
        assert np.array_equal(pictures[index][0], np.asarray(Image.open(file)))
        assert pictures[index][1] == ["ant", "bee", "cat"].index(file.parent.name)


@every_store
@pytest.mark.parametrize("encoding", ["jpeg-48-90", "raw-48"])
def test_each_engine_delivers_the_resized_pictures(store, encoding, images, tmp_path):
    folder = convert(images, store, encoding, tmp_path / "store")
    assert stored_pictures(folder)[0][0].shape == (48, 64, 3)
    for name in engines_of(store):
        assert verified(engine_of(folder, name, pipeline="eval" if name == "ffcv" else "train"), folder) > 0.1


@every_store
def test_packing_twice_gives_the_same_bytes(store, images, tmp_path):
    first, second = (convert(images, store, "jpeg-48-90", tmp_path / name) for name in "ab")
    assert read_description(first) == read_description(second)


@every_store
def test_awkward_files_come_back_upright_and_in_their_colours(store, real_data, tmp_path):
    images = real_data / "awkward/images"
    folder = convert(images, store, "original", tmp_path / "store")
    (_, rows, classes), pictures = readable_rows(images), stored_pictures(folder)
    with (real_data / "awkward/expected.csv").open(encoding="utf-8") as file:
        expected = {row["path"]: row for row in csv.DictReader(file) if row["verdict"] == "kept"}
    assert sorted(rows["path"]) == sorted(expected)
    for path, index in zip(rows["path"], rows["index"], strict=True):
        (pixels, label), row = pictures[index], expected[path]
        height, width = pixels.shape[:2]
        assert (classes[label], width, height) == (row["label"], int(row["width"]), int(row["height"])), path
        corner = pixels[: max(1, height // 2), : max(1, width // 2)].mean(axis=(0, 1))
        assert corner == pytest.approx([float(row[f"tl_mean_{colour}"]) for colour in "rgb"], abs=8), path
    for name in engines_of(store):
        assert verified(engine_of(folder, name, pipeline="resize"), folder) > 0.1


@pytest.mark.parametrize("store", [store for store, kind in STORES.items() if kind.contiguous])
def test_the_extents_hold_the_samples(store, images, tmp_path):
    Image.open(images / "ant/0_000.jpg").save(images / "ant/0_000.bmp")
    split = ExportSamples(convert(images, store, "original", tmp_path / "store"))
    for shard in split.shards:
        whole, stream = shard.path.read_bytes(), split.store.stream(shard, 0, len(shard))
        for start, stop, (content, _) in zip(*split.store.extents(shard), stream, strict=True):
            assert whole[start:stop] == content.tobytes()


def test_a_store_that_loses_a_sample_while_writing_is_not_accepted(images, tmp_path, monkeypatch):
    from feedbench.loading.stores.folder import FolderStore

    write = FolderStore.write
    monkeypatch.setattr(FolderStore, "write", lambda self, shard, contents: write(self, shard, [*contents][::-1]))
    classes = encode(images, "original", tmp_path / "store")
    with pytest.raises(OSError, match="does not read back"):
        pack(tmp_path / "store", "folder", classes)


def test_small_pictures_are_not_enlarged(images, tmp_path):
    assert stored_pictures(convert(images, "lmdb", "raw-256", tmp_path / "store"))[0][0].shape == (72, 96, 3)


def test_mixed_stores_its_share_as_jpeg_and_limits_the_long_side(images, tmp_path):
    split = ExportSamples(convert(images, "ffcv", "mixed-50-0.5-90", tmp_path / "store"))
    assert set(split.widths) == {50}
    assert 6 <= (split.formats == b"jpg").sum() <= 18
    assert set(split.formats) == {b"jpg", b"ppm"}


@pytest.mark.parametrize("store", ["hdf5_packed", "ffcv"])
def test_an_uncached_store_fetches_one_sample_and_not_its_neighbours(store, tmp_path):
    images = make_class_folders(tmp_path / "images", width=300, height=300)
    folder = convert(images, store, "raw", tmp_path / "store", shard_samples=24)
    split = ExportSamples(folder, options={"uncached": True})
    read, file = split.reader(0, mapped=True), split.files()[0]
    if not evict([file]):
        pytest.skip("this file system cannot evict")
    before = resident_pages(file)[0]
    content = read(12).copy()
    assert np.array_equal(raw_pixels(content, 304, 300), Image.open(images / "bee/1_004.jpg"))
    assert resident_pages(file)[0] - before <= len(content) // mmap.PAGESIZE + 3


@every_store
def test_a_sample_that_is_held_keeps_no_shard_open(store, images, tmp_path):
    split = ExportSamples(convert(images, store, "raw-48", tmp_path / "store", shard_samples=4))
    held = list(split.read(np.arange(24), mapped=False))
    split.close()
    assert len(held) == 24
    assert not [each for each in psutil.Process().open_files() if each.path.startswith(f"{tmp_path}/store/train")]
