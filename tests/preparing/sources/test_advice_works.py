"""Each warning about a source that advises a setting is followed here, word for word, and must then be gone."""

import io
import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets_as_published import advised, following, matlab, places, png, write_files, write_tar, write_zip

from feedbench.errors import UserError

FOUR = dict.fromkeys(("1.png", "2.png", "3.png", "4.png"), png(0))
STACK = np.zeros((4, 8, 8, 3), np.uint8)


def pictures(names):
    return dict.fromkeys(names.split(), png(0))


def coco(images, categories=((1, "ant"), (2, "bee"))):
    """`images` has the categories of each file."""
    return {
        "images": [{"id": name, "file_name": name} for name in images],
        "annotations": [
            {"image_id": name, "category_id": c, "bbox": [0, 0, 1, 1]} for name in images for c in images[name]
        ],
        "categories": [{"id": number, "name": name} for number, name in categories],
    }


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


def hdf5(**arrays):
    def write(content):
        with h5py.File(content, "w") as file:
            file.update(arrays)

    return written(write)


def parquet(features=(), **columns):
    table = pa.table({"image": [png(0)] * 4, **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": {k: {"names": list(v)} for k, v in features}}})}
    return written(lambda content: pq.write_table(table.replace_schema_metadata(metadata), content))


def listed(*rows):
    """A table as the source, beside the pictures that it names."""
    return pictures(" ".join(row.split(",")[0] for row in rows[1:])) | {"SOURCE.csv": "\n".join(rows)}


STRUCTURES = np.array([("2.png", 5), ("1.png", 1), ("3.png", 1), ("4.png", 5)], [("fname", "O"), ("class", "O")])
ABAB = ":a :b :a :b"
# The files, of which one named SOURCE is given as `images`; words of the warning; and the samples once it is followed.
WARNINGS = {
    "a class named train": (pictures("train/1.png bus/1.png car/1.png"), "not a split", None),
    "masks in a tree": (pictures("a/images/1.png a/masks/1.png b/images/1.png"), "holds masks", ":a :b"),
    "masks by name": (pictures("a/1.png a/1_mask.png a/1_mask_2.png b/1.png"), "2 masks", ":a :b"),
    "classes further down": (pictures("a/x/1.png a/y/1.png b/z/1.png"), "further down", ":x :y :z"),
    "a wrapper": (pictures("pets/a/1.png pets/b/1.png"), "a folder above it", ":a :b"),
    "shards": (pictures("part_1/1.png part_2/2.png"), "as shards", ":part_1 :part_2"),
    "numbered folders": (pictures("1/1.png 2/1.png 10/1.png"), "has the label 0", ":1 :10 :2"),
    "cities": (
        pictures("train/a/1.png train/b/1.png val/c/1.png val/d/1.png"),
        "No class is in two",
        "train:d " * 2 + "val:d val:d",
    ),
    "labels in names": (
        pictures("cat.1.png cat.2.png sea_dog_1.png sea_dog_2.png"),
        "start with",
        ":cat :cat :sea_dog :sea_dog",
    ),
    "no train": (pictures("val/a/1.png test/a/1.png"), "No split is named train", "train:a test:a"),
    "a table": (FOUR | {"y.csv": "id,label\n1,a\n2,b\n3,a\n4,b"}, "If y.csv holds", ABAB),
    "a table's odd column": (FOUR | {"y.csv": "id,breed\n1,a\n2,b\n3,a\n4,b"}, "If y.csv holds", ABAB),
    "lists with labels": (
        FOUR | {"train.txt": "1 a\n2 b", "val.txt": "3 a\n4 b"},
        "train.txt and val.txt",
        "train:a train:b val:a val:b",
    ),
    "lists of splits": (
        pictures("a/1.png a/2.png b/3.png") | {"x/train.txt": "1\n3", "x/val.txt": "2", "x/trainval.txt": "1\n2\n3"},
        "hold some out",
        "train:a val:a train:b",
    ),
    "a partition": (
        pictures("a/1.png b/2.png") | {"partition.txt": "1.png train\n2.png test"},
        "hold some out",
        "train:a test:b",
    ),
    "a MATLAB vector": (FOUR | {"y.mat": matlab(labels=[1, 2, 1, 2])}, "If y.mat holds", ":1 :2 :1 :2"),
    "MATLAB's structures": (FOUR | {"y.mat": matlab(annotations=STRUCTURES)}, "If y.mat holds", ":1 :5 :1 :5"),
    "MATLAB's row lists": (
        FOUR | {"y.mat": matlab(labels=[1, 2, 1, 2]), "setid.mat": matlab(trnid=[4, 1], tstid=[2, 3])},
        "y.mat and setid.mat",
        "train:1 test:2 test:1 train:2",
    ),
    "a number a line": (FOUR | {"y.txt": "0\n1\n0\n1"}, "If y.txt holds", ":0 :1 :0 :1"),
    "COCO in each split": (
        pictures("train/1.png train/2.png valid/1.png")
        | {"train/a.json": coco({"1.png": [1], "2.png": [2]}), "valid/a.json": coco({"1.png": [2]})},
        "train/a.json and valid/a.json",
        "train:ant train:bee valid:bee",
    ),
    "labels for val": (
        pictures("train/a/1.png train/b/2.png val/3.png") | {"answers.csv": "ImageId,Prediction\n3,b 1 2 3 4\n2,b 1"},
        "val are unlabelled",
        "train:a train:b val:b",
    ),
    "a word beside each": (FOUR | {f"labels/{n}.txt": "ba"[n % 2] for n in range(1, 5)}, "hold the labels", ABAB),
    "metadata": (
        FOUR | {"metadata.csv": "file_name,breed\n1.png,a\n2.png,b\n3.png,a\n4.png,b"},
        "no label column",
        ABAB,
    ),
    "contested folders": (
        pictures("a/1.png a/2.png b/3.png") | {"a/1.cls": "x", "a/2.cls": "y"},
        "differently",
        ":a :a :b",
    ),
    "no label column": (listed("path,breed", "1.png,a", "2.png,b"), "no label column", ":a :b"),
    "several columns": (FOUR | {"SOURCE.txt": "1 7 0\n2 8 0\n3 9 1"}, 'could also be "column 3"', None),
    "a negative label": (FOUR | {"SOURCE.txt": "1 -1\n2  1\n3  0"}, "unlabelled", ":-1 :1 :0"),
    "other numbers": (listed("path,label,class_id", "1.png,a,1", "2.png,b,0"), "The label counts", ":1 :0"),
    "from one": (listed("path,label", "1.png,1", "2.png,2"), "class 0 is empty", ":1 :2"),
    "signs": (listed("path,label", "1.png,-1", "2.png,1"), "no and yes", ": :1"),
    "splits in paths": (
        listed("path,label", "train/1.png,a", "val/1.png,a"),
        "taken for its splits",
        "train:a train:a",
    ),
    "COCO's ids": (FOUR | {"SOURCE.json": coco({"1.png": [1], "2.png": [2]})}, "without gaps", ":ant :bee"),
    "an empty category": (FOUR | {"SOURCE.json": coco({"1.png": [1]}, [(0, "ant"), (1, "bee")])}, '"ant"', ":bee"),
    "two ClassLabels": (
        {"SOURCE.parquet": parquet([("kind", "xy"), ("breed", "abc")], kind=[0] * 4, breed=[0, 1] * 2)},
        '"kind" could be meant',
        ABAB,
    ),
    "Parquet's odd column": ({"SOURCE.parquet": parquet(breed=list("abab"))}, "no label column", ABAB),
    "an odd array": ({"SOURCE.npz": written(lambda file: np.savez(file, STACK, list("abab")))}, '"arr_1"', ABAB),
    "an array's twin": ({"SOURCE.h5": hdf5(x=STACK), "b.h5": hdf5(y=[0, 1] * 2)}, "If b.h5 holds", ":0 :1 :0 :1"),
}
KEPT = {
    "captions": (pictures("images/1.png images/2.png") | {"texts/1.txt": "A dog."}, {"txt": ["A dog.", ""]}),
    "JSON": (
        pictures("1.png") | {"1.json": {"caption": "A dog.", "path": "x", "odd": {"a": 1}}},
        {"caption": ["A dog."]},
    ),
}


def source_of(folder, files):
    return next(write_files(folder / "d", files).glob("SOURCE.*"), folder / "d")


@pytest.mark.parametrize("name", WARNINGS)
def test_the_advised_setting_gives_the_right_samples_and_ends_its_warning(name, tmp_path):
    files, words, expected = WARNINGS[name]
    path = source_of(tmp_path, files)
    warning = next(each for each in following(path, {}).warnings if words in each)
    if name == "a class named train":  # Only then is it a split, and the others are no part of one.
        with pytest.raises(UserError, match="outside the class folders"):
            following(path, advised(warning)[0])
        return
    after = following(path, advised(warning)[0])
    assert places(after) == (expected or ":7 :8 :9")
    assert not [each for each in after.warnings if words in each]


@pytest.mark.parametrize("name", KEPT)
def test_what_is_advised_for_keep_is_delivered(name, tmp_path):
    files, kept = KEPT[name]
    (warning,) = following(path := source_of(tmp_path, files), {}).warnings
    after = following(path, advised(warning)[0])
    assert ({key: column.to_pylist() for key, column in after.kept.items()}, after.warnings) == (kept, [])


def test_advice_about_shards_works(tmp_path):
    for name in "ab":
        write_tar(tmp_path / f"{name}.tar", pictures("1.jpg 1.left.png"))
    keys = {}
    for warning in following(tmp_path, {}).warnings:
        keys |= advised(warning)[0]
    assert (places(after := following(tmp_path, keys)), after.warnings) == (":a :b", [])


def test_a_file_inside_an_archive_works_once_it_is_copied_out(tmp_path):
    table = {"y.csv": "id,label\n1,a\n2,b\n3,a\n4,b"}
    (warning,) = following(path := write_zip(tmp_path / "a.zip", FOUR | table), {}).warnings
    assert "If y.csv holds the labels, copy it out of the source" in warning
    assert places(following(path, {"labels": write_files(tmp_path, table) / "y.csv"})) == ABAB


@pytest.mark.parametrize(
    "beside",
    [
        {"names.mat": matlab(names=np.array(["ant", "bee"], object))},
        {"classes.txt": "ant\nbee"},
        {"boxes.csv": "id,label\n1,a\n1,b"},
        {"stats.json": {"count": 4}},
        {"labels.npy": b"\x93NUMPY"},
    ],
    ids=lambda beside: next(iter(beside)),
)
def test_a_file_that_would_be_refused_is_not_advised(beside, tmp_path):
    (warning,) = following(write_files(tmp_path, FOUR | beside), {}).warnings
    assert ("No labels could be taken" in warning, advised(warning)) == (True, [])


def test_no_text_beside_the_pictures_stops_their_listing(tmp_path):
    random = np.random.default_rng(0)
    pieces = ["1.png", "2", "3", "a/4.png", "label", "id", "train", "x y", "-1", "0.5", '"', "#", "é", "{", "[", ""]
    write_files(tmp_path, FOUR)
    for _ in range(150):
        width, separator = random.integers(1, 5), random.choice([" ", ",", "\t", ";", "  "])
        rows = (random.choice(pieces, width + (random.random() < 0.15)) for _ in range(random.integers(1, 5)))
        write_files(tmp_path, {"train.txt": "\n".join(map(separator.join, rows))})
        assert len(following(tmp_path, {}).entries) == 4
