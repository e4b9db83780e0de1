"""An export holds its own source's pictures, as JPEG data wherever they came as that, and tells of shifted labels."""

import io
import os
from contextlib import chdir

import numpy as np
import pytest
from conversions import convert, engines_of
from datasets_as_published import write_files
from exports import export
from in_process import InProcess
from jpegs import scene
from PIL import Image, ImageOps

import feedbench
from feedbench.errors import UserError
from feedbench.files import read_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.pictures.decoder import decode
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.encoding.codec import encode
from feedbench.preparing.encoding.tiling import SIGNATURE
from feedbench.workflow.outcomes import findings_of


def photograph(width=96, height=64, orientation=1, mode="RGB", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = Image.fromarray(scene(width, height, orientation)).convert(mode)
    picture.save(content := io.BytesIO(), "JPEG", quality=90, exif=exif, **options)
    return content.getvalue()


def as_a_viewer_shows(content):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB"), int)


def stored(content, encoding="tiled"):
    return encode(decode(content), parse_encoding(encoding), 0, 0)


KINDS = [{}, {"subsampling": "4:2:2"}, {"subsampling": "4:4:4"}, {"mode": "L"}, {"progressive": True}]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(
    ("size", "left_to_the_loader"), [((320, 240), ()), ((321, 240), (2, 3, 7, 8)), ((320, 243), (3, 4, 6, 7))]
)
def test_a_photograph_is_turned_without_loss_where_its_size_allows(size, left_to_the_loader, kind):
    for orientation in range(2, 9):
        made = stored(content := photograph(*size, orientation, **kind))
        assert (made.format, made.orientation) == ("jpg", orientation if orientation in left_to_the_loader else 1)
        assert len(made.content) <= 1.1 * len(content)
        assert SIGNATURE in made.content
        assert np.abs(as_a_viewer_shows(made.content) - as_a_viewer_shows(content)).max() <= 4


@pytest.fixture(scope="module")
def phone(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("phone"), {f"a/{n}.jpg": photograph(70, 50, n) for n in range(1, 9)})


@pytest.mark.parametrize(
    ("store", "encoding"),
    [("hdf5_packed", "tiled"), *((store, "original") for store in ("folder", "webdataset", "ffcv"))],
)
def test_every_engine_delivers_photographs_upright_or_refuses(phone, tmp_path, store, encoding, monkeypatch):
    folder = convert(phone, store, encoding, tmp_path / "export")
    assert read_json(folder / "feedbench.json")["format_version"] > 1
    assert set(np.load(folder / "train-00000.npz")["format"]) == {b"jpg"}
    upright = [as_a_viewer_shows(file.read_bytes()) for file in sorted(phone.glob("a/*"))]
    for (image, _), expected in zip(feedbench.open_dataset(folder), upright, strict=True):
        assert np.abs(image - expected).max() <= 4
    small = np.stack([Image.fromarray(each.astype(np.uint8)).resize((37, 37), Image.BILINEAR) for each in upright])
    for engine, kernel in [*((each, "on") for each in engines_of(store)), (None, "off")]:
        monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
        keys = {"engine": engine, "pipeline": "resize", "size": 37, "shuffle": False, "workers": 1}
        if engine == "ffcv":
            with pytest.raises(UserError, match=r"to turn.* not by ffcv"):
                feedbench.open_loader(folder, **keys)
        else:
            ((images, _),) = feedbench.open_loader(folder, **keys)
            assert np.abs(images.permute(0, 2, 3, 1).numpy() - small.astype(int)).mean((1, 2, 3)).max() < 4


WHOLE, RESTARTS = photograph(320, 240), photograph(320, 240, restart_marker_rows=1)
SCAN, TABLES, RESTART = WHOLE.index(b"\xff\xda"), WHOLE.index(b"\xff\xdb"), RESTARTS.rindex(b"\xff\xd3")
HARMLESS = {
    "two bytes in the header": WHOLE[:TABLES] + b"\x12\x34" + WHOLE[TABLES:],
    "two bytes at the end": WHOLE[:-2] + b"\x12\x34" + WHOLE[-2:],
    "zeros at the end": WHOLE[:-2] + bytes(700) + WHOLE[-2:],
    "a text at the end": WHOLE[:-2] + b"Made by the camera of the synthetic tests" + WHOLE[-2:],
    "zeros before a restart": RESTARTS[:RESTART] + bytes(40) + RESTARTS[RESTART:],
    "a scan without parameters": WHOLE[: SCAN + 11] + bytes(3) + WHOLE[SCAN + 14 :],
    "a video after the end": WHOLE + np.random.default_rng(0).bytes(999),
}


@pytest.mark.parametrize("encoding", ["original", "tiled"])
@pytest.mark.parametrize("name", HARMLESS)
def test_a_jpeg_with_stray_bytes_keeps_its_data(name, encoding):
    made = stored(HARMLESS[name], encoding)
    assert (made.format, len(made.content) <= 1.1 * len(HARMLESS[name])) == ("jpg", True)
    np.testing.assert_array_equal(as_a_viewer_shows(made.content), as_a_viewer_shows(WHOLE))


@pytest.mark.parametrize("stray", [b"", b"\x12\x34"])
@pytest.mark.parametrize(
    "damage", [b"", bytes(512), WHOLE[5000:5512] * 2], ids=["lost", "zeroed", "repeated, so that data is left over"]
)
def test_damage_in_the_middle_is_quarantined_also_behind_stray_bytes(damage, stray):
    with pytest.raises(BrokenImageError, match="JPEG file's data"):
        decode(WHOLE[:TABLES] + stray + WHOLE[TABLES:5000] + damage + WHOLE[5512:])


@pytest.mark.parametrize("same_path", [False, True])
def test_two_folders_with_the_same_names_sizes_and_times_share_no_shard(tmp_path, same_path):
    colours = []
    for name in ("red", "blue"):
        images = tmp_path / ("images" if same_path else name)
        (file := images / "a/1.bmp").parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), name).save(file)
        os.utime(file, (0, 0))
        folder = export(tmp_path / "work", images, encoding="raw")
        colours.append(feedbench.open_dataset(folder)[0][0].getpixel((0, 0)))
    assert colours == [(255, 0, 0), (0, 0, 255)]


def test_a_class_that_shifts_the_labels_is_told_with_both_numberings(tmp_path):
    def said(classes, name="pets"):
        images = write_files(tmp_path / "images", " ".join(f"{each}/1.png" for each in classes.split()))
        run = InProcess(tmp_path, images=images, name=name, export={"store": "lmdb", "encoding": "raw"})
        run.export()
        with chdir(tmp_path):
            return " ".join(findings_of([run.plan.export]))

    assert "shifted" not in said("ant cat") + said("dog")
    assert 'There, 0 is "ant", 1 is "cat", 2 is "dog". Here, 0 is "ant", 1 is "bee", 2 is "cat", 3 is' in said("bee")
    assert "shifted" not in said("ape", "pet")
