"""Wrong pixels and misread logs that were rebuilt from public datasets and bug reports."""

import json

import pytest
from studies_in_process import StudiesInProcess
from workflows import ROOT

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.pictures.decoder import decode
from feedbench.preparing.encoding.codec import encode
from feedbench.preparing.listing import read_listing
from feedbench.preparing.sources.pictures import map_pictures

MANIFEST = "tables/manifest.parquet"
RED, GREEN, BLUE = (220, 30, 30), (30, 200, 30), (30, 30, 220)


def corners(run):
    """Top left, top right and bottom left of each picture, as the encoding `original` stores it."""

    def stored(entry, picture):
        encoded = encode(picture, parse_encoding("original"), 0, 0)
        pixels = encoded.pixels if encoded.format == "raw" else decode(encoded.content, 10**8).pixels
        return entry.path, [pixels[row, column].tolist() for row, column in ((2, 2), (2, -3), (-3, 2))]

    return dict(map_pictures(run.dataset.source, read_listing(run.make(run.dataset.listing)), stored))


def reasons(run):
    return run.table("quarantine.csv").set_index("path")["reason"].to_dict()


def deep_jpeg_float_tiff(start):
    (reason,) = reasons(start()).values()
    assert "JPEG" in reason
    assert "12-bit" in reason


def floats_to_255(start):
    assert start().table("manifest.parquet")["status"].tolist() == ["kept"] * 6
    assert "source.range" in start().warnings(MANIFEST)


def heic_avif(start):
    assert not reasons(start())
    assert set(start().table("manifest.parquet")["format"]) == {"HEIF", "AVIF", "JPEG"}


def icc_profile(start):
    assert corners(start())["a/wide.jpg"][1] == pytest.approx((116, 199, 57), abs=3)
    assert "ICC colour profiles are ignored" in (ROOT / "docs/reference/pictures.md").read_text()


def infrared_as_alpha(start):
    assert "assumed to be alpha in 4 pictures" in start().warnings(MANIFEST)
    assert corners(start(source={"alpha": False}))["a/0.tif"][0] == list(RED)


def jpeg_half_grey(start):
    assert list(reasons(start())) == ["a/cut.jpg"]


def planar_sixteen_bits(start):
    for found in corners(start()).values():
        assert found == [pytest.approx(colour, abs=1) for colour in (RED, GREEN, BLUE)]


def thirteen_bands(start):
    assert ["13 bands" in reason for reason in reasons(start()).values()] == [True, True]


def twelve_bits(start):
    assert "12 of 16 bits are used in 4 pictures" in start().warnings(MANIFEST)
    assert all(top_right[0] > 200 for _, top_right, _ in corners(start(source={"range": [0, 4095]})).values())


def model_column_pooled(start):
    fits = start().table("training_fits.csv")
    assert sorted(1 / fits["time_per_sample_s"]) == pytest.approx([250, 1000], rel=0.01)


def mturk_seconds(start):
    assert start().indices("selected.npy") == [0, 2]
    assert start().table("annotation_totals.csv")["time_median_ms"].item() == 12_000


def nccl_json(start):
    with pytest.raises(UserError, match=r"does not give the number of ranks.*or give the text output"):
        start().table("collectives.csv")
    timings = start(network={"logs": [{"path": "out.json", "ranks": 8}]}).table("collectives.csv")
    assert timings.iloc[0][["collective", "bytes", "seconds"]].tolist() == ["all_reduce", 1024, 20.01024 / 1e6]


def osu_failed_validation(start):
    with pytest.raises(UserError, match=r"no usable timing.*validation says Fail"):
        start().table("collectives.csv")


CASES = {
    check.__name__: check
    for check in (
        *(deep_jpeg_float_tiff, floats_to_255, heic_avif, icc_profile, infrared_as_alpha, jpeg_half_grey),
        *(planar_sixteen_bits, thirteen_bands, twelve_bits),
        *(model_column_pooled, mturk_seconds, nccl_json, osu_failed_validation),
    )
}


@pytest.mark.parametrize("name", CASES)
def test_a_field_case_gives_its_expected_result(name, real_data, tmp_path):
    folder = real_data / "field-cases" / name
    for each in folder.iterdir():
        (tmp_path / each.name).symlink_to(each)
    config = json.loads((folder / "case.json").read_text())["config"]
    CASES[name](lambda **keys: StudiesInProcess(tmp_path, **config | keys))
