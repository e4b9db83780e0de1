import io
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from imagecodecs import avif_encode, jpeg8_encode
from in_process import InProcess
from PIL import Image

from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.pictures.assumptions import pixel_warnings
from feedbench.loading.pictures.decoder import decode
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.encoding.codec import encode

ROWS, COLUMNS = np.mgrid[:32, :48]
RGB = np.dstack([ROWS * 8, COLUMNS * 5, 255 - ROWS * 3 - COLUMNS * 2]).astype(np.uint8)
GREY = RGB[:, :, 2]
DEEP, TWELVE = RGB.astype(np.uint16) * 257, np.rint(RGB * (4095 / 255)).astype(np.uint16)
INFRARED = np.dstack([RGB, 40 + RGB[:, :, 1] // 2])


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **{"photometric": "rgb" if values.ndim == 3 else None} | options)
    return content.getvalue()


def saved(values, kind, **options):
    Image.fromarray(values).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def deep_png(values):
    return cv2.imencode(".png", values[:, :, ::-1] if values.ndim == 3 else values)[1].tobytes()


def heic(name):
    """RGB, as pillow-heif wrote it. The library that reads HEIC here cannot write it."""
    return Path(__file__).with_name(f"{name}.heic").read_bytes()


def warnings_for(*contents, **keys):
    assumed = pd.Series([decode(content, 10**6, **keys).assumed for content in contents])
    return " ".join(pixel_warnings(assumed.index.to_series().astype(str), assumed))


PLANAR = tiff(DEEP.transpose(2, 0, 1), planarconfig="separate")
READ_EXACTLY = {
    "planes of 16 bits": (PLANAR, RGB),
    "planes of 8 bits": (tiff(RGB.transpose(2, 0, 1), planarconfig="separate"), RGB),
    "16 bits, LZW, tiled, big-endian": (tiff(DEEP, compression="lzw", tile=(16, 16), byteorder=">"), RGB),
    "BigTIFF of floats": (tiff(RGB.astype(np.float32) / 255, bigtiff=True), RGB),
    "white is zero, 16 bits": (tiff(65535 - DEEP[:, :, 2], photometric="miniswhite"), GREY),
    "white is zero, 8 bits": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "12 bits by its tag": (tiff(TWELVE[:, :, 2], bitspersample=12), GREY),
    "a fourth band that is tagged as no alpha": (tiff(INFRARED, extrasamples=["unspecified"]), RGB),
    "turned": (tiff(np.rot90(DEEP), extratags=[(274, "H", 1, 6)]), RGB),
    "the first of two pages": (tiff(np.stack([DEEP, DEEP // 2]), photometric="rgb"), RGB),
    "a palette": (tiff(GREY, photometric="palette", colormap=np.tile(np.arange(256, dtype="u2") * 257, (3, 1))), GREY),
    "a PGM of 16 bits": (b"P5 48 32 65535\n" + DEEP[:, :, 2].astype(">u2").tobytes(), GREY),
    "a colour PNG of 16 bits": (deep_png(DEEP), RGB),
}


@pytest.mark.parametrize("name", READ_EXACTLY)
def test_a_picture_whose_file_says_how_to_read_it_is_right_and_gets_no_warning(name):
    content, expected = READ_EXACTLY[name]
    np.testing.assert_array_equal(decode(content, 10**6).pixels, np.broadcast_to(np.atleast_3d(expected), RGB.shape))
    assert not warnings_for(content)


@pytest.mark.parametrize("name", ["planes of 16 bits", "white is zero, 16 bits", "12 bits by its tag"])
def test_what_pillow_would_misread_is_marked(name):
    assert decode(READ_EXACTLY[name][0], 10**6).correction in ("16-bit planes", "white is zero", "12 bits")


@pytest.mark.parametrize(
    ("content", "name"), [(heic("upright"), "HEIF"), (avif_encode(RGB, level=95), "AVIF")], ids="12"
)
def test_heic_and_avif_are_decoded(content, name):
    picture = decode(content, 10**6)
    assert picture.format == name
    assert np.abs(picture.pixels - RGB.astype(int)).mean() < 3


def test_a_phones_picture_is_turned_exactly_once():
    decode(avif_encode(RGB), 10**6)  # This loads the plug-in, which can also write.
    exif = Image.Exif()
    exif[0x0112] = 6
    for content in (heic("turned"), saved(np.rot90(RGB), "AVIF", exif=exif.tobytes(), quality=95)):
        assert np.abs(decode(content, 10**6).pixels - RGB.astype(int)).mean() < 3


def test_listing_and_decoding_need_only_numpy_and_pillow_and_name_what_else_a_file_needs(tmp_path):
    (tmp_path / "a.jpg").write_bytes(saved(RGB, "JPEG"))
    program = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys("pandas pyarrow pydantic cv2 simplejpeg scipy pi_heif tifffile imagecodecs".split()))
from PIL import Image
from feedbench.loading.folders.disk import list_folder
from feedbench.loading.pictures.decoder import decode
root = pathlib.Path({str(tmp_path)!r})
print(decode((root / list_folder(root).files[0].path).read_bytes()).pixels.shape, Image.MAX_IMAGE_PIXELS)
decode({heic("upright")[:64]})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "(32, 48, 3) 89478485\n"
    assert done.stderr.endswith("a HEIC file needs pi-heif; run: pip install pi-heif\n")


@pytest.mark.parametrize("content", [deep_png(TWELVE[:, :, 2]), deep_png(TWELVE), tiff(TWELVE), TWELVE], ids=range(4))
def test_twelve_bits_in_sixteen_get_a_warning_whose_range_mends_them(content):
    assert "Set source.range to their black and white, as in [0, 4095]" in warnings_for(content)
    picture = decode(content, 10**6, (0, 4095))
    original = encode(picture, parse_encoding("original"), 0, 0)
    np.testing.assert_array_equal(picture.pixels[:, :, 2], GREY)
    assert original.content != (content if isinstance(content, bytes) else None)
    assert not warnings_for(content, value_range=(0, 4095))


def test_a_dark_picture_among_bright_ones_gets_no_warning():
    assert not warnings_for(TWELVE, DEEP)


def test_a_range_clips_may_be_signed_and_leaves_files_of_eight_bits_alone():
    hounsfield = tiff(np.array([[-1000, -100, 0, 155, 3000]], np.int16))
    assert decode(hounsfield, 10**6, (-100, 155)).pixels[0, :, 0].tolist() == [0, 0, 100, 255, 255]
    for content in (saved(RGB, "PNG"), tiff(INFRARED, extrasamples=["unspecified"])):
        np.testing.assert_array_equal(decode(content, 10**6, (0, 4095)).pixels, RGB)


def test_floats_up_to_255_are_read_with_a_warning():
    floats = (RGB * 0.999).astype(np.float32)
    np.testing.assert_array_equal(decode(floats, 10**6).pixels, RGB)
    assert "assumed to run from 0 to 255 in 1 picture" in warnings_for(floats)


@pytest.mark.parametrize("content", [tiff(INFRARED), saved(INFRARED, "PNG"), INFRARED], ids=["TIFF", "PNG", "array"])
def test_a_fourth_band_that_is_unlike_alpha_gets_a_warning_and_the_key_drops_it(content):
    assert "set source.alpha to false" in warnings_for(content)
    np.testing.assert_array_equal(decode(content, 10**6, alpha=False).pixels, RGB)
    assert not warnings_for(content, alpha=True) + warnings_for(content, alpha=False)


def test_real_transparency_is_laid_on_white_without_a_warning():
    cut_out = np.array([[[200, 0, 0, 255], [0, 0, 0, 0], [0, 0, 255, 51]]], np.uint8)
    premultiplied = np.array([[[200, 0, 0, 255], [0, 0, 0, 0], [0, 0, 51, 51]]], np.uint8)
    for content in (saved(cut_out, "PNG"), tiff(cut_out), tiff(premultiplied, extrasamples=["assocalpha"])):
        assert decode(content, 10**6).pixels.tolist() == [[[200, 0, 0], [255, 255, 255], [204, 204, 255]]]
        assert not warnings_for(content)


def test_bands_without_named_colours_are_taken_as_rgb_with_a_warning():
    content = tiff(DEEP, photometric="minisblack", planarconfig="contig")
    np.testing.assert_array_equal(decode(content, 10**6).pixels, RGB)
    assert "assumed to be red, green and blue" in warnings_for(content)


NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("values", [NOISE, NOISE[:, :, 0]], ids=["colour", "grey"])
def test_a_jpeg_that_ends_early_but_has_its_end_marker_is_broken(values, options):
    whole = saved(values, "JPEG", **options)
    with pytest.raises(BrokenImageError, match="ends early"):
        decode(whole[: len(whole) // 2] + b"\xff\xd9", 10**6)


def test_a_jpeg_that_is_really_half_grey_is_kept():
    padded = np.vstack([NOISE, np.full_like(NOISE, 128)])
    assert decode(saved(padded, "JPEG"), 10**6).pixels[-1, -1].tolist() == [128, 128, 128]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (tiff(np.zeros((8, 8, 13), np.uint16), photometric="minisblack", planarconfig="contig"), "TIFF with 13 bands"),
        (jpeg8_encode(TWELVE, bitspersample=12), "JPEG file cannot be decoded.*12-bit"),
        (tiff(RGB.astype(np.float32) / 64 - 2), "values from -2 to 1.984 .*source.range"),
        (tiff(np.full((2, 2), np.nan, np.float32)), "NaN"),
        (PLANAR[:-999], "TIFF file cannot be decoded"),
        (tiff(np.zeros((1001, 1000), np.uint16), compression="zlib"), "past the limit"),
        (bytes(128) + b"DICM" + bytes(40), "DICOM"),
        (b"\x93NUMPY\x01\x00", "NumPy"),
        (b"8BPS" + struct.pack(">H", 1) + bytes(40), "PSD"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "EPS"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"just some words", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_quarantined_under_its_real_name(content, reason):
    with pytest.raises(BrokenImageError, match=reason):
        decode(content, 10**6)


def test_the_audit_says_what_it_assumed_until_the_keys_settle_it(tmp_path):
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/deep.tif").write_bytes(tiff(TWELVE))
    (tmp_path / "scans/aerial.tif").write_bytes(tiff(INFRARED))
    warned = InProcess(tmp_path / "run", images=tmp_path / "scans").warnings("tables/manifest.parquet")
    assert "12 of 16 bits are used in 1 picture, such as deep.tif" in warned
    assert "alpha in 1 picture, such as aerial.tif" in warned
    settled = InProcess(tmp_path / "run", images=tmp_path / "scans", source={"range": [0, 4095], "alpha": False})
    assert not settled.warnings("tables/manifest.parquet")
