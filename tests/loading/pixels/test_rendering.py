import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conversions import convert
from jpegs import SAMPLINGS, jpeg_of, scene
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import filling
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.engines.workers import Workers
from feedbench.loading.pixels.code_path import code_path
from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.pixels.kernel import build
from feedbench.loading.pixels.kernel.binding import missing_kernel
from feedbench.loading.recipes.recipe import BYTES, Values
from feedbench.loading.recipes.views import View
from feedbench.loading.samples.export import ExportSamples
from feedbench.preparing.encoding.codec import psnr
from feedbench.preparing.encoding.tiling import SIGNATURE

pytestmark = pytest.mark.skipif(bool(missing_kernel()), reason=missing_kernel())
VIEWS = [View(40), View((24, 36), "eval")]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("pictures") / "a").mkdir()
    for number, sampling in enumerate(SAMPLINGS):
        (folder / f"{number:02d}.jpg").write_bytes(jpeg_of(scene(99, 75, number), sampling))
    Image.fromarray(scene(70, 81)).save(folder / "last.png")
    return folder.parent


def rendered(folder, views=VIEWS, epoch=0, values=BYTES, batch_size=5):
    split = ExportSamples(folder)
    renderer = Renderer(split, [view.recipe(values) for view in views], 0, mapped=True)
    workers, plan = Workers(renderer, 3), renderer.plan(np.arange(len(split)), epoch)
    _, targets = renderer.allocate(plan)
    try:
        parts = [slice(start, start + batch_size) for start in range(0, len(split), batch_size)]
        for job in [workers.submit([each[part] for each in targets], plan[part]) for part in parts]:
            job()
    finally:
        workers.close()
        split.close()
    return targets


@pytest.mark.parametrize("encoding", ["tiled", "tiled-64-90", "yuv-64"])
def test_every_store_that_holds_an_encoding_delivers_the_same_batches(pictures, encoding, tmp_path):
    stores = ["hdf5_packed", "folder", "lmdb", "hdf5", "pytables", "parquet", "webdataset", "ffcv"]
    holding = [store for store in stores if parse_encoding(encoding).fits(store)]
    assert holding == (stores[:-1] if encoding == "yuv-64" else stores)
    first, *others = (rendered(convert(pictures, store, encoding, tmp_path / store)) for store in holding)
    for other in others:
        assert all(map(np.array_equal, first, other))


def test_tiled_keeps_every_pixel_and_other_files_as_they_are(pictures, tmp_path):
    split = ExportSamples(convert(pictures, "folder", "tiled", tmp_path / "store"))
    for source, kept in zip(sorted(pictures.glob("a/*")), split.files(), strict=True):
        assert np.array_equal(Image.open(source).convert("RGB"), Image.open(kept).convert("RGB"))
        assert (SIGNATURE in kept.read_bytes()) == (kept.suffix == ".jpg")
    assert kept.read_bytes() == source.read_bytes()


def test_yuv_takes_half_the_bytes_of_raw_and_gives_its_pixels_back(pictures, tmp_path):
    file = ExportSamples(convert(pictures, "folder", "yuv-200", tmp_path / "store")).files()[-1]
    assert len(file.read_bytes().partition(b"FRAME\n")[2]) == 70 * 81 + 2 * 35 * 41
    assert psnr(decode_picture(np.fromfile(file, np.uint8), b"y4m", 70, 81), scene(70, 81)) > 40


@pytest.mark.parametrize("encoding", ["original", "tiled", "raw", "yuv-64"])
def test_without_the_kernel_the_same_pictures_arrive_after_one_line(pictures, encoding, tmp_path, monkeypatch, caplog):
    folder = convert(pictures, "hdf5_packed", encoding, tmp_path / "store")
    fast, name = [rendered(folder, epoch=epoch) for epoch in range(5)], code_path()
    monkeypatch.setenv("FEEDBENCH_KERNEL", "off")
    filling._say_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        for epoch, views in enumerate(fast):
            for ours, plain in zip(views, rendered(folder, epoch=epoch), strict=True):
                assert min(map(psnr, ours, plain)) > 33
    assert len(caplog.messages) == 1
    assert "unset FEEDBENCH_KERNEL" in caplog.text
    assert code_path() != name


def test_writing_tiled_without_the_kernel_says_how_to_get_it(pictures, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_KERNEL", "off")
    assert parse_encoding("tiled").missing()
    assert not parse_encoding("yuv-256").missing()
    with pytest.raises(UserError, match=r"cannot be written.*unset FEEDBENCH_KERNEL"):
        convert(pictures, "folder", "tiled", tmp_path / "store")


@pytest.mark.parametrize("kernel", ["", "off"])
@pytest.mark.parametrize("transform", [None, torch.bitwise_not])
def test_values_are_normalised_after_the_transform(pictures, kernel, transform, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    folder = convert(pictures, "hdf5_packed", "original", tmp_path / "store")
    (plain,) = rendered(folder, [View(20)])
    (found,) = rendered(folder, [View(20, transform=transform)], values=Values("float32", (0, 0.5, 1), (0.25,) * 3))
    assert np.allclose(found, ((~plain if transform else plain) / 255 - (0, 0.5, 1)) / 0.25, atol=1e-5)


def test_a_damaged_tile_names_its_shard_and_sample(pictures, tmp_path):
    folder = convert(pictures, "hdf5_packed", "tiled", tmp_path / "store")
    shard = folder / "train-00001.h5"
    shard.write_bytes(shard.read_bytes().replace(b"\xff\xd3", b"\xff\xd4"))
    with pytest.raises(UserError, match=r"train-00001\.h5, sample 0: cannot be read \(Corrupt JPEG data"):
        rendered(folder)


@pytest.mark.parametrize("kernel", ["", "off"])
def test_real_files_of_odd_sampling_last_twenty_epochs(real_data, kernel, tmp_path, monkeypatch):
    folder = convert(real_data / "odd-sampling", "hdf5_packed", "original", tmp_path / "store")
    raw = convert(real_data / "odd-sampling", "hdf5_packed", "raw", tmp_path / "raw")
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    assert set(ExportSamples(folder).formats) == {b"jpg"}
    for epoch in range(20):
        assert psnr(*(rendered(each, [View()], epoch)[0].reshape(-1, 3) for each in (folder, raw))) > 35


def test_a_changed_source_is_built_again_and_no_compiler_is_an_error_that_says_so(tmp_path):
    (tmp_path / "build.py").write_bytes(Path(build.__file__).read_bytes())

    def built(source, **variables):
        (tmp_path / "only.c").write_text(source)
        command = [sys.executable, "-I", "-S", tmp_path / "build.py"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
        return [file.name for file in tmp_path.glob("kernel-*")], done.stderr

    assert built("int one;", CC="/no/compiler")[0] == []
    assert "needs a C compiler" in built("int one;", CC="/no/compiler")[1]
    (first,), (second,) = built("int one;")[0], built("int two;")[0]
    assert first != second
    assert built("int two;", CC="/no/compiler") == ([second], "")
