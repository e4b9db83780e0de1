import io
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
from crowd import save_records, touch_images
from in_process import InProcess
from pictures import make_class_folders, picture
from PIL import Image, ImageFile, ImageOps
from skimage import data

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.pictures.decoder import decode
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.encoding.codec import encode
from feedbench.preparing.encoding.sample_parts import estimated_bytes
from feedbench.preparing.listing import read_listing
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Source, list_entries

MANIFEST = "tables/manifest.parquet"


def listing_of(folder):
    return list_entries(Source("folder", str(folder), 10**8))


def encoded(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def test_every_awkward_file_gets_its_expected_verdict_and_picture(tmp_path, real_data):
    expected = pd.read_csv(real_data / "awkward/expected.csv").query("verdict != 'ignored'").set_index("path")
    run = InProcess(tmp_path, images=real_data / "awkward/images")
    manifest = run.table("manifest.parquet").set_index("path")
    assert manifest["status"].to_dict() == expected["verdict"].to_dict()
    assert manifest["label"].to_dict() == expected["label"].to_dict()
    rows = read_listing(run.make(run.dataset.listing))
    pictures = dict(zip(rows["path"], map_pictures(run.dataset.source, rows, lambda _, it: it.pixels), strict=True))
    for path, row in expected.query("verdict == 'kept'").iterrows():
        width, height = manifest.loc[path, ["width", "height"]]
        assert (width, height) == (row["width"], row["height"]), path
        corner = pictures[path][: max(height // 2, 1), : max(width // 2, 1)].mean(axis=(0, 1))
        assert np.abs(corner - row[["tl_mean_r", "tl_mean_g", "tl_mean_b"]].to_numpy(float)).max() <= 8, path


def test_indices_and_labels_are_those_of_imagefolder(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    names = ["b/z.jpg", "b/a b/1.png", "b/a/2.jpg", "b/a/c/0.jpg", "B/10.jpg", "B/9.JPEG", "a-b/é.jpg", "a/x.bmp"]
    stock, listing = datasets.ImageFolder(touch_images(tmp_path, names)), listing_of(tmp_path)
    assert [(str(tmp_path / row.path), row.class_id) for row in listing.entries.itertuples()] == stock.samples
    assert listing.warnings == []


@pytest.mark.parametrize(
    ("clutter", "difference"),
    [("cat/._a.jpg", "count the file cat/._a.jpg"), ("__MACOSX/cat/._a.jpg", "make a class of __MACOSX")],
)
def test_clutter_gets_no_index_and_a_difference_from_imagefolder_is_named(tmp_path, clutter, difference):
    listing = listing_of(touch_images(tmp_path, ["cat/a.jpg", "cat/notes.txt", "dog/b.jpg", clutter]))
    assert (listing.entries["path"].tolist(), listing.classes) == (["cat/a.jpg", "dog/b.jpg"], ["cat", "dog"])
    assert listing.warnings[0].endswith(f"stock ImageFolder, which would {difference}.")


def test_splits_share_one_class_map_and_train_comes_first(tmp_path):
    listing = listing_of(touch_images(tmp_path, ["test/1.jpg", "val/dog/1.jpg", "train/dog/1.jpg", "train/cat/1.jpg"]))
    assert listing.entries[["split", "class_id"]].values.tolist() == [
        ["train", 0],
        ["train", 1],
        ["val", 1],
        ["test", -1],
    ]


def test_tiny_imagenets_images_folders_make_no_class(tmp_path):
    names = ["train/n01/images/1.JPEG", "train/n02/images/1.JPEG", "val/images/1.JPEG", "test/images/1.JPEG"]
    listing = listing_of(touch_images(tmp_path, names))
    assert (listing.classes, listing.entries["class_id"].tolist()) == (["n01", "n02"], [0, 1, -1, -1])
    assert [warning.partition(" are unlabelled")[0] for warning in listing.warnings] == ["The images in val and test"]


def test_a_class_named_train_may_hold_a_folder(tmp_path):
    listing = listing_of(touch_images(tmp_path, [f"{name}/images/1.jpg" for name in ("bus", "car", "train")]))
    assert (listing.classes, listing.entries["class_id"].tolist()) == (["bus", "car", "train"], [0, 1, 2])


def test_broken_links_stop_nothing_and_are_not_lost_silently(tmp_path):
    touch_images(tmp_path, ["a/1.jpg", "a/.old/notes.txt", "c/1.jpg"])
    for link, target in {"a/2.jpg": "2.jpg", "a/3.jpg": "1.jpg/x", "a/.old/up": "..", "b": "unmounted"}.items():
        (tmp_path / link).symlink_to(target)
    listing = listing_of(tmp_path)
    assert listing.entries.query("size < 0")["path"].tolist() == ["a/2.jpg", "a/3.jpg"]
    assert listing.warnings == ["Left out: 1 broken link, such as b."]
    (tmp_path / "c/up").symlink_to("..")
    with pytest.raises(UserError, match="c/up: this link leads back"):
        listing_of(tmp_path)


def test_a_flat_folder_is_one_class(tmp_path):
    listing = listing_of(touch_images(tmp_path / "holiday", ["b.jpg", "a.jpg"]))
    assert listing.entries[["path", "label"]].values.tolist() == [["a.jpg", "holiday"], ["b.jpg", "holiday"]]


def test_a_missing_or_empty_source_is_a_one_line_error(tmp_path):
    with pytest.raises(UserError, match=r"^config key images: .*nowhere does not exist\.$"):
        InProcess(tmp_path, images=tmp_path / "nowhere")
    with pytest.raises(UserError, match=r"^.*empty: no images found.*$"):
        InProcess(tmp_path, images=touch_images(tmp_path / "empty", ["cat/notes.txt"]))


def test_identical_files_are_kept_and_those_across_classes_come_first(tmp_path, images):
    shutil.copy(images / "ant/0_000.jpg", images / "ant/twin.jpg")
    shutil.copy(images / "bee/1_000.jpg", images / "cat/bee.jpg")
    run = InProcess(tmp_path / "run", images=images)
    assert run.table("duplicates.csv")[["path", "across_classes"]].values.tolist() == [
        ["bee/1_000.jpg", True],
        ["cat/bee.jpg", True],
        ["ant/0_000.jpg", False],
        ["ant/twin.jpg", False],
    ]
    assert run.table("quarantine.csv").empty
    assert "different classes (1 group), such as bee/1_000.jpg and cat/bee.jpg" in run.warnings(MANIFEST)


def test_a_broken_image_keeps_its_index_and_a_new_one_reruns_only_its_shard(tmp_path):
    images = touch_images(tmp_path / "images", [f"a/{number:03d}.jpg" for number in range(600)])
    first = InProcess(tmp_path / "run", images=images)
    assert first.table("quarantine.csv")["index"].tolist() == list(range(600))
    assert first.ran.count("audit_shard") > 2
    Image.fromarray(picture(0)).save(images / "a/000a.jpg")
    second = InProcess(tmp_path / "run", images=images)
    assert second.table("manifest.parquet").query("status == 'kept'")["index"].tolist() == [1]
    assert second.ran == ["audit_shard", "merge_audit"]


def test_a_picture_past_the_pixel_limit_is_quarantined_before_it_is_decoded(tmp_path, images, monkeypatch):
    decoded, load = set(), ImageFile.ImageFile.load
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: decoded.add(image.width) or load(image))
    quarantine = InProcess(tmp_path / "run", images=images, source={"max_pixels": 102 * 72}).table("quarantine.csv")
    assert quarantine["index"].tolist() == [7, 15, 23]
    assert "103 x 72 is past the limit" in quarantine["reason"][0]
    assert decoded == set(range(96, 103))


def test_the_picture_is_upright_eight_bit_rgb_on_white():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = decode(encoded(Image.fromarray(picture(1)), "PNG", exif=exif), 10**6)
    np.testing.assert_array_equal(turned.pixels, np.rot90(picture(1), -1))
    for image, kind, colour in (
        (Image.new("RGBA", (4, 4), (0, 0, 255, 51)), "PNG", (204, 204, 255)),
        (Image.new("I;16", (4, 4), 257 * 100), "PNG", (100, 100, 100)),
        (Image.new("I", (4, 4), 100), "TIFF", (100, 100, 100)),
        (Image.new("I", (4, 4), 257 * 100), "TIFF", (100, 100, 100)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
    ):
        assert decode(encoded(image, kind), 10**6).pixels[0, 0].tolist() == pytest.approx(colour, abs=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_malformed_tag_does_not_keep_a_photograph_from_being_turned(orientation):
    def photograph(*tags):
        rows = [struct.pack("<HHII", 0x0112, 3, 1, orientation), *tags]
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(rows)) + b"".join(rows) + bytes(4)
        return encoded(Image.fromarray(picture(1)), "JPEG", exif=exif)

    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(photograph())))
    np.testing.assert_array_equal(decode(photograph(resolution_as_text), 10**6).pixels, upright)


@pytest.mark.parametrize("exif", [b"garbage!", b"II*\0"])
def test_unreadable_exif_data_does_not_break_a_picture(exif):
    content = encoded(Image.fromarray(picture(1)), "PNG", exif=exif)
    np.testing.assert_array_equal(decode(content, 10**6).pixels, picture(1))


def test_a_truncated_jpeg_is_broken():
    with pytest.raises(BrokenImageError, match="truncated"):
        decode(encoded(Image.fromarray(picture(1)), "JPEG")[:-300], 10**6)


def test_the_sample_is_seeded_and_covers_even_a_small_class(tmp_path):
    images = make_class_folders(tmp_path / "images", ("many",), 40)
    make_class_folders(images, ("few", "rare"), 1)

    def drawn(folder, seed):
        return InProcess(tmp_path / folder, images=images, seed=seed, loaders={"sample": 6}).sample()[0]

    assert drawn("a", 0)["label"].value_counts().to_dict() == {"many": 4, "few": 1, "rare": 1}
    assert drawn("a", 0)["index"].tolist() == drawn("b", 0)["index"].tolist() != drawn("a", 1)["index"].tolist()


def test_the_sample_stops_at_its_bytes(tmp_path, images):
    rows, facts = InProcess(tmp_path / "run", images=images, loaders={"sample_bytes": 12_000}).sample()
    assert 12_000 <= rows["size"].sum() == facts.bytes < 12_000 + rows["size"].max()
    assert facts.whole_count == 24


@pytest.mark.parametrize("name", ["1.jpg", "1.png"])
def test_the_disk_estimate_covers_a_turned_photograph(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "phone").mkdir()
    Image.fromarray(data.chelsea()).save(tmp_path / "phone" / name, exif=exif)
    original = parse_encoding("original")
    written = len(encode(decode((tmp_path / "phone" / name).read_bytes(), 10**6), original, 0, 0).content)
    rows, _ = InProcess(tmp_path / "run", images=tmp_path / "phone").sample()
    assert written <= estimated_bytes(rows, original) <= 2 * written


def test_the_sample_leaves_out_broken_and_rejected_images(tmp_path, images):
    (images / "ant/0_001.jpg").write_text("<html>")
    table = save_records(tmp_path / "a.csv", *((index, index < 4) for index in range(24)), key="index")
    assert sorted(InProcess(tmp_path / "run", images=images, annotations=table).sample()[0]["index"]) == [0, 2, 3]
    with pytest.raises(UserError, match="the filter leaves no image"):
        InProcess(tmp_path / "run", images=images, annotations=table, filter={"min_time_ms": 501}).sample()
