"""Masks, shards, lists without a header, and labels in names, as the classic datasets have them."""

import numpy as np
import pytest
from datasets_as_published import following, listing_of, matlab, places, png, write_files

import feedbench
from feedbench.errors import UserError


@pytest.mark.parametrize(
    ("photographs", "masks"),
    [
        ("leftImg8bit/train/ulm/ulm_1_leftImg8bit.png", "gtFine/train/ulm/ulm_1_gtFine_color.png"),
        ("JPEGImages/1.jpg JPEGImages/2.jpg", "SegmentationClass/1.png SegmentationObject/1.png"),
        ("images/pug_1.jpg", "annotations/trimaps/pug_1.png"),
        ("train/a1_01.jpg test/b2_01.jpg", "train_masks/a1_01_mask.gif"),
        ("train/1.png val/2.png", "trainannot/1.png valannot/2.png"),
        ("nut/train/good/0.png nut/test/bent/0.png", "nut/ground_truth/bent/0_mask.png"),
        ("images/21_training.tif", "1st_manual/21_manual1.gif mask/21_training_mask.gif"),
        ("ISIC_Input/ISIC_1.jpg", "ISIC_GroundTruth/ISIC_1_segmentation.png"),
        ("x/images/x.png", "x/masks/p.png x/masks/q.png"),
        ("images/1.jpg images/2.jpg", "outlines/1.png outlines/2.png"),
        ("1.jpg 2.jpg", "masks/1.png masks/2.png"),
        ("1_sat.jpg", "1_mask.png"),
    ],
)
def test_masks_are_left_out_with_a_warning_unless_nothing_is_to_be_excluded(tmp_path, photographs, masks):
    listing = listing_of(write_files(tmp_path, f"{photographs} {masks}"))
    assert sorted(listing.entries["path"]) == sorted(photographs.split())
    assert listing.warnings[0].startswith(f"Left out: {len(masks.split())} mask")
    assert len(listing_of(tmp_path, exclude=[], class_depth=0, splits={}).entries) >= len(photographs.split())


@pytest.mark.parametrize(
    "names",
    [
        "with_mask/1.jpg without_mask/1.jpg",
        "mask/1.png face/1.jpg",
        "mask/mask_1.jpg face/face_1.jpg",
        "labels/1.jpg bottles/1.jpg corks/1.jpg",
        "ski_mask/n1_1.jpg tench/n2_1.jpg",
        "Ford_GT/1.jpg Ford_Ka/2.jpg",
        "00000/00000_00000.ppm 00001/00000_00000.ppm",
        "0/0001.png 1/1001.png",
        "class_1/1.png class_2/1.png",
    ],
)
def test_classes_that_are_only_named_like_masks_or_shards_stay(tmp_path, names):
    listing = listing_of(write_files(tmp_path, names))
    assert (len(listing.entries), len(listing.classes), listing.warnings) == (*[len(names.split())] * 2, [])


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("00000/000000001.jpg 00001/000010001.jpg", 1),
        ("00000/00000.png 00000/00999.png 01000/01000.png", 1),
        ("images_001/images/a.png images_002/images/b.png", 1),
        ("0/0123456789abcdef.jpg f/fedcba9876543210.jpg", 1),
        ("part1/ant/1.png part1/bee/2.png part2/bee/3.png part2/cat/4.png", 3),
    ],
)
def test_shard_folders_are_no_classes(tmp_path, names, classes):
    listing = listing_of(write_files(tmp_path, names))
    assert (len(listing.classes), "read as shards" in listing.warnings[0]) == (classes, True)


@pytest.mark.parametrize("images", ["", "list.csv"])
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"exclude": ["old"]}, 'matches no file; did you mean "\\*/old/\\*"'),
        ({"exclude": ["*.png", "*/odl/*"]}, r'"\*/odl/\*" of source.exclude matches no file'),
        ({"class_depth": 3}, "no image lies in a folder at the source.class_depth"),
        ({"label_pattern": "(cow)"}, "finds nothing in any path, such as a/1.png"),
    ],
)
def test_a_key_that_does_not_apply_is_refused(tmp_path, images, keys, words):
    write_files(write_files(tmp_path, "a/1.png b/old/2.png"), {"list.csv": "path,label\na/1.png,x\nb/old/2.png,y"})
    with pytest.raises(UserError, match=words):
        listing_of(tmp_path / images, **keys)


def test_a_category_that_only_heads_the_others_is_no_class(tmp_path):
    categories = [("parts", "none"), ("bolt", "parts"), ("nut", "parts")]
    coco = {
        "categories": [{"id": n, "name": name, "supercategory": head} for n, (name, head) in enumerate(categories)],
        "images": [{"id": n, "file_name": f"{n}.png"} for n in (1, 2)],
        "annotations": [{"image_id": n, "category_id": n} for n in (1, 2)],
    }
    path = write_files(write_files(tmp_path, "1.png 2.png"), {"a.json": coco}) / "a.json"
    assert listing_of(path).classes == ["bolt", "nut"]
    assert listing_of(path, numbering="written").classes == ["parts", "bolt", "nut"]


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("01\n02", {}, ":ant :bee"),
        ("ant/01\nbee/02", {}, ":ant :bee"),
        ("01.png\n02.png", {"class_depth": 1}, ":ant :bee"),
        ("01 707-320\n02 Glider 172", {}, ":707-320 :Glider 172"),
        ("01 Jet 900\r\n02 Glider 172\r\n", {}, ":Jet 900 :Glider 172"),
        ("01.png tench, Tinca\n02.png image", {}, ":tench, Tinca :image"),
        ("01.png\tx\t0\t1\t8\t9\n02.png\ty\t2\t3\t7\t7", {}, ":x :y"),
        ("#Image CLASS-ID BREED ID\n#ID: 1:37 Class ids\n01 0 1\n02 1 0", {"columns": {"label": "column 3"}}, ":1 :0"),
        ("1 ant/01.png\n2 bee/02.png", {}, ":ant :bee"),
        ("7\t1\tant/01.png\n9\t0\tbee/02.png", {"columns": {"label": "column 2"}}, ":1 :0"),
        ("TRAIN,ant/01.png,x\nTEST,bee/02.png,y", {}, "train:x test:y"),
        ("2\nimage_name label\n01.png x\n02.png y", {}, ":x :y"),
        ("2\n5_o_Clock Hat \n01.png  0 1\n02.png  1 0", {"columns": {"label": "Hat"}}, ":1 :0"),
        ("2\n01.png x\n02.png y", {}, ":x :y"),
        ("sep=,\n01.png,x\n02.png,y", {}, ":x :y"),
        ("  01.png  x\n  02.png  y", {}, ":x :y"),
        (",label\n01,x\n02,y", {}, ":x :y"),
        ("label,foto\nx,01.png\ny,02.png", {}, ":x :y"),
    ],
)
def test_a_list_is_read_as_it_comes(tmp_path, text, keys, expected):
    write_files(write_files(tmp_path, "ant/01.png bee/02.png"), {"list.txt": text})
    listing = listing_of(tmp_path / "list.txt", **keys)
    assert (listing.entries["path"].tolist(), places(listing)) == (["ant/01.png", "bee/02.png"], expected)
    assert listing.warnings == []


def test_a_name_in_several_folders_goes_by_the_label_or_the_lists_name_or_is_refused(tmp_path):
    write_files(tmp_path, "train/a/1.png train/b/1.png test/a/1.png")
    lists = {"train.txt": "1.png b", "test.txt": "1.png", "all.txt": "1.png a"}
    write_files(tmp_path, lists)
    assert [listing_of(tmp_path / name).entries["path"][0] for name in list(lists)[:2]] == [
        "train/b/1.png",
        "test/a/1.png",
    ]
    with pytest.raises(UserError, match=r"1\.png could be test/a/1\.png or train/a/1\.png"):
        listing_of(tmp_path / "all.txt")


def test_a_pattern_finds_labels_in_paths_and_tells_where_it_finds_none(tmp_path):
    write_files(tmp_path, "train/cat.1.png train/dog.1.png train/odd.png test/1.png")
    listing = following(tmp_path, {"label_pattern": r"(\w+)\.\d+\.png"})
    assert places(listing) == "train:cat train:dog train: test:"
    assert "finds nothing in 1 path, such as train/odd.png" in listing.warnings[0]
    with pytest.warns(UserWarning, match="label_pattern finds no label"):
        in_place = feedbench.open_dataset(tmp_path, source={"label_pattern": r"(\w+)\.\d+\.png"})
    assert (in_place.classes, in_place.targets) == (["cat", "dog"], [0, 1, -1])
    for pattern, words in (("cat", "has no group"), ("(cat", "no regular expression")):
        with pytest.raises(ValueError, match=words):
            following(tmp_path, {"label_pattern": pattern})


def test_labels_by_position_are_refused_where_the_order_is_in_doubt(tmp_path):
    files = {f"photos/{n}.png": png(0) for n in (1, 2, 10)} | {"y.mat": matlab(y=np.array([1, 2, 3]))}
    with pytest.raises(UserError, match=r"either 10\.png or 2\.png could come first"):
        listing_of(write_files(tmp_path, files) / "photos", labels=tmp_path / "y.mat")
