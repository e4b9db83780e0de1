"""What is held out, which level names the classes, and the doubts about both."""

from contextlib import chdir

import h5py
import numpy as np
import pytest
from datasets_as_published import TREE, listing_of, places, png, write_files, write_zip
from in_process import InProcess
from pictures import picture

from feedbench.errors import UserError
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Source
from feedbench.workflow.outcomes import findings_of, warnings_of

PICTURES = np.stack([picture(seed, 20, 12) for seed in range(6)])


def folders(root, names):
    return write_files(root, " ".join(f"{name}/1.png" for name in names.split()))


def table(root, *rows, name="a.csv"):
    """The first column names the pictures."""
    write_files(root, " ".join(row.split(",")[0] for row in rows[1:]))
    return write_files(root, {name: "\n".join(rows)}) / name


def labelled(root, labels):
    return table(root, "path,label", *(f'{at}.png,"{label}"' for at, label in enumerate(labels)))


def hdf5(root, attributes=(), **datasets):
    with h5py.File(root / "a.h5", "w") as file:
        file.update(datasets)
        file.attrs.update(attributes)
    return root / "a.h5"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Training/a Training/b Testing/a Testing/b", "train:a train:b test:a test:b"),
        ("Train/a Train/b Val/a Val/b", "Train:a Train:b Val:a Val:b"),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/a seg_test/b", "train:a train:b test:a test:b"),
        ("x/y/train/a x/y/train/b x/y/val/a x/y/val/b", "train:a train:b val:a val:b"),
        ("a/train a/test b/train b/test", "train:a train:b test:a test:b"),
        ("bullet_train test_tube", ":bullet_train :test_tube"),
        ("running training", ":running :training"),
        ("mask no_mask", ":mask :no_mask"),
        ("0 1 2", ":0 :1 :2"),
    ],
)
def test_certain_layouts_are_read_without_a_warning(tmp_path, names, expected):
    listing = listing_of(folders(tmp_path, names))
    assert (places(listing), listing.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("names", "words", "keys", "settled"),
    [
        ("a/x a/y b/z", "the classes may lie further down", {"class_depth": 2}, ":x :y :z"),
        ("a/x a/y b/z", "set it to 1", {"class_depth": 1}, ":a :a :b"),
        (
            "a/x/in a/x/out b/z/in b/y",
            "-1 for each picture's own",
            {"class_depth": -1},
            ":a/x/in :a/x/out :b/y :b/z/in",
        ),
        ("pets/a pets/b", 'pets/a is read as "a"', {"class_depth": 1}, ":pets :pets"),
        (
            "fit/a fit/b hold/a hold/b",
            '"fit" is read as one class',
            {"splits": {"train": ["fit"], "test": ["hold"]}},
            "train:a train:b test:a test:b",
        ),
        ("val/a test/a", "No split is named train", {"splits": {"train": ["test"]}}, "train:a val:a"),
        ("a/images a/masks b/images b/masks", 'exclude: ["*/masks/*"]', {"exclude": ["*/masks/*"]}, ":a :b"),
        ("1 2 10", 'The folder "1" has the label 0', {"numbering": "dense"}, ":1 :10 :2"),
    ],
)
def test_a_doubtful_layout_gets_a_warning_whose_key_settles_it(tmp_path, names, words, keys, settled):
    (warning,) = listing_of(folders(tmp_path, names)).warnings
    assert words in warning
    listing = listing_of(tmp_path, **keys)
    assert (places(listing), listing.warnings) == (settled, [])


def test_masks_that_are_named_after_their_images_get_a_warning(tmp_path):
    (warning,) = listing_of(write_files(tmp_path, "a/1.png a/1_mask.png b/1.png")).warnings
    assert "1 mask, as a/1_mask.png is named as" in warning


def test_files_in_other_formats_are_named_and_shift_no_index(tmp_path):
    others = dict.fromkeys(("a/0.dcm", "a/2.xyz", "b/1.npy", "b/1.xml", "README.md"), b"?")
    listing = listing_of(write_files(write_files(tmp_path, "a/1.png b/1.png"), others))
    assert listing.entries["path"].tolist() == ["a/1.png", "b/1.png", "a/0.dcm"]
    assert [warning.partition(", such")[0] for warning in listing.warnings] == [
        "Left out: 2 of the 4 files (.dcm, .xyz)"
    ]
    assert listing.left_out == ["4 other files (.md, .npy, .xml, .xyz)"]


@pytest.mark.parametrize(
    ("header", "first", "second", "splits"),
    [
        ("data set", "Testing", "Training", ["training", "testing"]),
        ("is_valid", "True", "False", ["train", "val"]),
        ("is_train", "0", "1", ["train", "test"]),
    ],
)
def test_a_split_column_is_found_by_its_values(tmp_path, header, first, second, splits):
    run = InProcess(
        tmp_path / "run", images=table(tmp_path, f"path,label,{header}", f"1.png,a,{first}", f"2.png,a,{second}")
    )
    assert run.dataset.summary.splits == splits
    assert run.sample()[0]["path"].tolist() == ["2.png"]


def test_a_flag_that_is_only_named_like_a_split_is_none(tmp_path):
    rows = ("1.png,0,1,1", "2.png,1,0,1", "3.png,0,1,0")
    assert places(listing_of(table(tmp_path, "path,train,bus,is_valid", *rows))) == ":bus :train :bus"


def test_lists_of_splits_beside_class_folders_get_a_warning(tmp_path):
    write_files(folders(tmp_path, "a b"), {"train.txt": "a/1", "test.txt": "b/1"})
    (warning,) = listing_of(tmp_path).warnings
    assert "train.txt and test.txt seem to hold some out" in warning


def test_the_first_row_does_not_choose_the_split_to_train_on(tmp_path):
    path = table(tmp_path, "path,label,split", "1.png,a,2", "2.png,a,0", "3.png,a,0")
    assert InProcess(tmp_path / "run", images=path).dataset.summary.splits == ["0", "2"]
    assert places(listing_of(path, splits={"train": ["2"], "test": ["0"]})) == "train:a test:a test:a"
    with pytest.raises(UserError, match='no split is named "3"'):
        listing_of(path, splits={"train": ["3"]})


def test_splits_in_a_tables_paths_are_taken_unless_it_is_named_as_one(tmp_path):
    rows = ("path,label", "x/train/1.png,a", "x/val/1.png,a")
    for name, keys, expected, words in (
        ("a.csv", {}, "train:a val:a", ["which are taken for its splits"]),
        ("a.csv", {"splits": {"train": ["train", "val"]}}, "train:a train:a", []),
        ("train.csv", {}, ":a :a", ["Its name says that it is one split"]),
    ):
        listing = listing_of(table(tmp_path, *rows, name=name), **keys)
        assert places(listing) == expected
        assert all(each in warning for each, warning in zip(words, listing.warnings, strict=True))


def test_hdf5_rows_take_their_splits_from_an_attribute_or_an_array(tmp_path):
    kind = [("split", "S5"), ("source", "S1"), ("start", int), ("stop", int)]
    fuel = np.array([("test", "x", 0, 2), ("train", "x", 2, 6)], kind)
    expected = ["test"] * 2 + ["train"] * 4
    for attributes, more in (({"split": fuel}, {}), ({}, {"set": expected}), ({}, {"is_test": [1, 1, 0, 0, 0, 0]})):
        run = InProcess(tmp_path / "run", images=hdf5(tmp_path, attributes, x=PICTURES, y=[0] * 6, **more))
        assert run.table("manifest.parquet").query("status == 'kept'")["split"].tolist() == expected
    (warning,) = listing_of(hdf5(tmp_path, x=PICTURES, y=[0] * 6, test_rows=[0, 1])).warnings
    assert '"test_rows", which is not read' in warning


@pytest.mark.parametrize(
    ("order", "matlab", "keys"),
    [("HWCN", False, {}), ("NCWH", True, {}), ("CWHN", True, {}), ("NWHC", False, {"axes": "NWHC"})],
)
def test_an_arrays_axes_may_be_in_another_order(tmp_path, order, matlab, keys):
    path = hdf5(tmp_path, x=PICTURES.transpose(["NHWC".index(axis) for axis in order]), y=[[0, 1] * 3])
    with h5py.File(path, "a") as file:
        file["x"].attrs.update({"MATLAB_class": b"uint8"} if matlab else {})
    rows = listing_of(path, **keys).entries
    pictures = map_pictures(Source("hdf5", str(path), 10**6, **keys), rows, lambda _, each: each.pixels)
    np.testing.assert_array_equal(list(pictures), PICTURES)
    assert rows["class_id"].tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("labels", "words", "ids", "numbering", "settled"),
    [
        ((1, 3, 2), "class 0 is empty", [1, 3, 2], "dense", [0, 2, 1]),
        ((0, 70, -1), "class 1 is empty, like 68 others", [0, 70, -1], "dense", [0, 1, -1]),
        ((1, -1, 1), "read as no and yes", [1, 0, 1], "written", [1, -1, 1]),
    ],
)
def test_doubtful_numbers_get_a_warning_that_numbering_settles(tmp_path, labels, words, ids, numbering, settled):
    before, after = listing_of(path := labelled(tmp_path, labels)), listing_of(path, numbering=numbering)
    assert (before.entries["class_id"].tolist(), words in before.warnings[-1]) == (ids, True)
    assert (after.entries["class_id"].tolist(), words in " ".join(after.warnings)) == (settled, False)


@pytest.mark.parametrize(
    "labels",
    [
        (0.5, 1.25, 3),
        ("Mass", "Edema", "Mass|Edema"),
        ("a", "b", "a b"),
        ("[1, 2]", "[3]"),
        [f"A dog in park {n}" for n in range(30)],
    ],
)
def test_labels_that_are_no_classes_point_to_keep(tmp_path, labels):
    assert "source.keep" in listing_of(labelled(tmp_path, labels)).warnings[-1]


def test_names_with_commas_and_spaces_are_plain_classes(tmp_path):
    names = (
        "tench, Tinca tinca",
        "dog",
        "hot dog",
        "red apple",
        "green apple",
        "red pear",
        "green pear",
        "St. Bernard",
    )
    assert listing_of(labelled(tmp_path, names)).warnings == []


def test_a_pack_of_cards_has_plain_classes(tmp_path):
    assert listing_of(labelled(tmp_path, [f"{n} of {suit}" for n in range(9) for suit in "wxyz"] * 2)).warnings == []


def test_what_was_understood_is_told_before_the_audit_and_among_its_findings(tmp_path, capsys):
    path = write_zip(tmp_path / "a.zip", TREE | {"README.md": "?"})
    run = InProcess(tmp_path, images=path)
    account = [
        f"Read {path} as an archive of folders: 18 images. Trained on are 12 in train; held out are 6 in val.",
        '3 classes, from the names of the folders: 0 is "ant", 1 is "bee", 2 is "cat".',
        "Left out: 1 other file (.md).",
    ]
    assert (capsys.readouterr().err.splitlines(), run.ran) == (account, [])
    run.make(run.dataset.manifest)
    with chdir(tmp_path):
        assert findings_of([run.dataset.manifest])[:3] == account


def test_a_new_readme_reruns_nothing_but_the_merge(tmp_path):
    images = write_files(tmp_path / "images", {"a/1.png": png(1)})
    InProcess(tmp_path, images=images).table("quarantine.csv")
    again = InProcess(tmp_path, images=write_files(images, {"README.md": "?"}))
    again.table("quarantine.csv")
    assert again.ran == ["merge_audit"]


def test_the_demo_gets_no_warning(tmp_path):
    with chdir(tmp_path):
        assert warnings_of([InProcess(tmp_path).dataset.listing]) == []
