"""Parquet, WebDataset and archives."""

import gzip
import io
import os
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets_as_published import (
    CLASSES,
    SAMPLES,
    TREE,
    delivered,
    exported,
    listing_of,
    parquet_shards,
    png,
    webdataset_shards,
    write_files,
    write_parquet,
    write_tar,
    write_zip,
)
from in_process import InProcess
from PIL import Image

import feedbench
from feedbench.errors import UserError
from feedbench.preparing.sources import column_files, members
from feedbench.preparing.sources.order import mixed_order
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Source

MANIFEST = "tables/manifest.parquet"
WRAPPED = {f"./pets/{name}": content for name, content in TREE.items()} | {"__MACOSX/pets/._train": b"x"}


def zstd_tar(folder):
    with pa.output_stream(folder / "a.tar.zst", compression="zstd") as stream:
        stream.write(write_tar(folder / "plain.tar", TREE).read_bytes())
    return folder / "a.tar.zst"


def zip_for_each_split(folder):
    (folder / "zips").mkdir()
    for split in ("train", "val"):
        own = {name.partition("/")[2]: content for name, content in TREE.items() if name.startswith(split)}
        write_zip(folder / f"zips/{split}.zip", own, zipfile.ZIP_STORED)
    return folder / "zips"


FORMS = {
    "folder": lambda folder: write_files(folder / "pets", TREE),
    "parquet": lambda folder: parquet_shards(folder / "pets"),
    "webdataset": lambda folder: webdataset_shards(folder / "pets"),
    "pattern": lambda folder: webdataset_shards(folder / "pets") / "pets-{train-{00000..00001},val-00000}.tar",
    "zip": lambda folder: write_zip(folder / "a.zip", WRAPPED),
    "zips": zip_for_each_split,
    "tar": lambda folder: write_tar(folder / "a.tar", WRAPPED),
    "tar.gz": lambda folder: write_tar(folder / "a.tar.gz", WRAPPED, "w:gz"),
    "tar.zst": zstd_tar,
    "our parquet": lambda folder: exported(write_files(folder / "pets", TREE), folder / "first", "parquet"),
    "our webdataset": lambda folder: exported(write_files(folder / "pets", TREE), folder / "first", "webdataset"),
}


@pytest.fixture(scope="module")
def from_a_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folder")
    return delivered(exported(FORMS["folder"](folder), folder / "work"))


@pytest.mark.parametrize("form", list(FORMS)[1:])
def test_every_form_delivers_the_pixels_and_labels_of_the_folder(form, from_a_folder, tmp_path):
    export = exported(FORMS[form](tmp_path), tmp_path / "work")
    assert delivered(export) == from_a_folder
    assert sorted(label for _, label in from_a_folder[0]) == [0] * 4 + [1] * 4 + [2] * 4
    stock_tars = form in ("webdataset", "pattern")
    assert feedbench.open_loader(export, size=8).classes == (list("012") if stock_tars else CLASSES)


@pytest.mark.parametrize(
    ("form", "file"),
    [
        ("parquet", "pets/data/val-00000-of-00002.parquet"),
        ("webdataset", "pets/pets-train-00001.tar"),
        ("zip", "a.zip"),
        ("tar", "a.tar"),
        ("tar.gz", "a.tar.gz"),
    ],
)
def test_a_cut_file_is_refused_with_its_name(form, file, tmp_path):
    images = FORMS[form](tmp_path)
    os.truncate(tmp_path / file, (tmp_path / file).stat().st_size // 2)
    with pytest.raises(UserError, match=f"{file}.* damaged or cut short"):
        InProcess(tmp_path / "work", images=images)


def test_a_tar_that_is_cut_between_two_members_is_refused(tmp_path):
    with tarfile.open(path := write_tar(tmp_path / "a.tar", TREE)) as archive:
        os.truncate(path, archive.getmembers()[9].offset)
    with pytest.raises(UserError, match=r"a\.tar, after train/cat/08\.png: .* cut short"):
        listing_of(path)


def test_a_shard_that_a_pattern_names_must_exist(tmp_path):
    with pytest.raises(UserError, match=r"pets-train-00002\.tar does not exist"):
        InProcess(tmp_path, images=webdataset_shards(tmp_path / "pets") / "pets-train-{00000..00002}.tar")


def test_a_tar_that_declares_too_much_is_refused_at_that_header(tmp_path):
    member = tarfile.TarInfo("cat/huge.png")
    member.size = 2**32
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(UserError, match=r"a\.tar\.gz: its \d+ B unpack to at least 4\.29 GB, which is past the limit"):
        InProcess(tmp_path, images=tmp_path / "a.tar.gz")


def test_a_zip_is_refused_by_its_counts_before_any_member_is_read(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "a.zip", {"cat/1.bmp": bytes(10**6), **TREE})
    monkeypatch.setattr(members, "FREE_BYTES", 0)
    monkeypatch.setattr(members, "MAX_RATIO", 10)
    with pytest.raises(UserError, match=r"a\.zip: .* unpack to at least 1\.\d+ MB"):
        listing_of(path)
    monkeypatch.setattr(members, "MAX_MEMBERS", 18)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(UserError, match=r"a\.zip: it has at least 19 members"):
        listing_of(path)


def test_a_tar_of_empty_members_is_refused_long_before_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "FREE_MEMBERS", 1000)
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(tarfile.TarInfo("cat/1.png").tobuf() * 20_000, 6))
    with pytest.raises(UserError, match=r"a\.tar\.gz: it has at least [1-4],\d+ members"):
        listing_of(tmp_path / "a.tar.gz")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_no_name_of_a_member_leads_outside(tmp_path, name):
    files = {"../../up.png": png(1), "cat/../../up.png": png(2), "/dog/1.png": png(3), "cat/1.png": png(4)}
    path = write_zip(tmp_path / name, files) if name == "a.zip" else write_tar(tmp_path / name, files, "w:gz")
    run = InProcess(tmp_path / "deep/work", images=path, export={"store": "folder", "encoding": "original"})
    export = run.export()
    assert run.table("manifest.parquet")["path"].tolist() == ["cat/1.png", "dog/1.png"]
    assert "Left out: 2 members whose name leads outside the archive" in run.warnings(MANIFEST)
    assert [file.is_relative_to(export) for file in tmp_path.rglob("*.png")] == [True, True]


def test_a_tars_hard_link_is_its_file_and_a_symbolic_one_is_quarantined(tmp_path):
    with tarfile.open(write_tar(tmp_path / "a.tar", {"cat/1.png": png(1)}), "a") as archive:
        for name, kind in (("cat/2.png", tarfile.LNKTYPE), ("cat/3.png", tarfile.SYMTYPE)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, "cat/1.png"
            archive.addfile(link)
    manifest = InProcess(tmp_path, images=tmp_path / "a.tar").table("manifest.parquet")
    assert manifest["status"].tolist() == ["kept", "kept", "quarantined"]


def test_a_damaged_member_of_a_zip_is_quarantined_alone(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"cat/1.png": png(1), "cat/2.png": png(2)}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(png(1), png(1)[:-1] + b"?"))
    assert "Bad CRC" in InProcess(tmp_path, images=path).table("quarantine.csv")["reason"].item()


def test_a_compressed_tar_is_not_opened_again_after_its_listing(tmp_path):
    run = InProcess(
        tmp_path / "work",
        images=(path := FORMS["tar.gz"](tmp_path)),
        export={"store": "folder", "encoding": "original"},
    )
    path.unlink()
    assert len(list(run.export().rglob("*.png"))) == len(SAMPLES)


@pytest.mark.parametrize("form", ["parquet", "webdataset", "zips"])
def test_a_changed_shard_is_noticed(form, tmp_path):
    images = FORMS[form](tmp_path)
    first = InProcess(tmp_path / "work", images=images)
    os.utime(max(file for file in images.rglob("*") if "val" in file.name), (0, 0))
    with pytest.raises(UserError, match="changed after the source was listed"):
        first.table("manifest.parquet")
    assert InProcess(tmp_path / "work", images=images).table("quarantine.csv").empty


def test_a_webdatasets_label_may_be_a_key_of_its_json(tmp_path):
    files = {}
    for key, kind in enumerate(("dog", "cat")):
        files |= {f"{key}.jpg": png(key), f"{key}.mask.png": png(9), f"{key}.json": {"a": {"kind": kind}}}
    path = write_tar(tmp_path / "0000.tar", files | {"2.json": {}})
    lost, several, unlabelled = listing_of(path).warnings
    assert ("1 sample without a picture" in lost, ".jpg is read" in several, "one class" in unlabelled) == (True,) * 3
    listing = listing_of(path, columns={"label": "a.kind", "image": "mask.png"})
    assert listing.entries[["path", "label"]].values.tolist() == [["0.mask.png", "dog"], ["1.mask.png", "cat"]]


def test_each_tar_may_be_a_class(tmp_path):
    for name in ("n02", "n01"):
        write_tar(tmp_path / f"{name}.tar", {"1.JPEG": png(1)})
    assert listing_of(tmp_path, class_depth=1).entries["label"].tolist() == ["n01", "n02"]


def test_a_folder_of_images_is_not_read_from_the_archive_in_it(tmp_path):
    write_zip(write_files(tmp_path, "cat/1.png dog/1.png") / "download.zip", TREE)
    assert listing_of(tmp_path).entries["path"].tolist() == ["cat/1.png", "dog/1.png"]


def test_parquet_may_hold_plain_bytes_a_split_column_and_an_empty_row(tmp_path):
    columns = {
        "md5": [bytes(16)] * 3,
        "jpg": [png(0), None, png(2)],
        "class": list("bab"),
        "part": ["test", "train", "train"],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    manifest = InProcess(tmp_path, images=tmp_path / "a.parquet").table("manifest.parquet")
    assert manifest[["class_id", "split", "status"]].values.tolist() == [
        [1, "test", "kept"],
        [0, "train", "quarantined"],
        [1, "train", "kept"],
    ]


def test_parquet_without_the_bytes_is_a_table_of_paths(tmp_path):
    images = pa.array([{"path": "a.png"}], pa.struct([("bytes", pa.binary()), ("path", pa.string())]))
    pq.write_table(pa.table({"image": images, "label": [0]}), write_files(tmp_path, "a.png") / "list.parquet")
    assert listing_of(tmp_path / "list.parquet").entries["size"].tolist() == [len(png(0))]


def test_splits_with_unusual_names_are_not_pooled(tmp_path):
    for name in ("train", "train_extra", "unlabeled", "validation"):
        write_parquet(tmp_path / f"{name}-00000-of-00001.parquet", [png(0)], label=[0])
    assert listing_of(tmp_path).entries["split"].tolist() == ["train", "train_extra", "unlabeled", "validation"]


def test_shards_with_other_classes_are_refused(tmp_path):
    write_parquet(parquet_shards(tmp_path) / "data/val-00001.parquet", [png(0)], ["cat", "bee"], label=[0])
    with pytest.raises(UserError, match=r"val-00001\.parquet: its classes differ"):
        listing_of(tmp_path)


@pytest.mark.parametrize("threads", [1, 3])
def test_shuffled_rows_of_parquet_cost_one_reading_of_each_row_group(tmp_path, monkeypatch, threads):
    contents = [png(seed) for seed in range(80)]
    path, read = write_parquet(tmp_path / "a.parquet", contents, row_group_size=40), []
    values = column_files._Parquet.values
    rows = listing_of(path).entries.sample(50, random_state=0)
    monkeypatch.setattr(column_files._Parquet, "values", lambda *given: read.append(given[2]) or values(*given))
    pictures = map_pictures(Source("parquet", str(path), 10**6), rows, lambda _, picture: picture.pixels, threads)
    np.testing.assert_array_equal(list(pictures), [Image.open(io.BytesIO(contents[row])) for row in rows.index])
    assert read == [0, 0, 1]  # The first is a look at a few rows, for the column of the pictures.


def test_an_exports_shards_share_a_row_group_among_a_few_of_them(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [png(0)] * 2000, row_group_size=100)
    order = mixed_order(Source("parquet", str(path), 1), listing_of(path).entries, 0, 20)
    assert sorted(order) == list(range(2000))
    shards = order.reshape(20, 100) // 100
    assert sum(len(set(shard)) for shard in shards) <= 4 * 20 + 19
    assert (np.diff(shards) != 0).mean() > 0.5


def test_the_sample_of_a_stream_consists_of_runs(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [png(0)] * 640, label=np.arange(640) // 320)
    rows, _ = InProcess(tmp_path, images=path, loaders={"sample": 128}).sample()
    assert (rows["index"] // 64).value_counts().tolist() == [64, 64]
    assert set(rows["class_id"]) == {0, 1}
