"""Labels in lists, beside the pictures and in a second file, and the columns of `source.keep`."""

import json

import h5py
import numpy as np
import pytest
from datasets_as_published import listing_of, png, write_files, write_parquet, write_tar, write_zip
from in_process import InProcess

from feedbench.errors import UserError
from feedbench.preparing.listing import read_kept

PICTURES = {"1.png": png(1), "2.png": png(2)}
KEPT = {
    "age": [1.5, None],
    "caption": ["A dog.", "007"],
    "boxes": [[[1.0, 2.0], [3.0, 4.0]], []],
    "tags": [["a", "b"], ["a"]],
}
RECORDS = [{name: column[row] for name, column in KEPT.items()} for row in range(2)]
JSON_LINES = "\n".join(
    json.dumps({"file_name": name, **record}) for name, record in zip(PICTURES, RECORDS, strict=True)
)
COCO = {
    "annotations": [
        {"image_id": 8, "category_id": 7, "bbox": [1, 2, 3, 4.5], "segmentation": {"counts": "x"}},
        {"image_id": 9, "category_id": 1, "bbox": [5, 6, 7, 8]},
    ],
    "images": [{"id": 8, "file_name": "1.png", "width": 20}, {"id": 9, "file_name": "2.png", "width": 21}],
    "categories": [{"id": 7, "name": "ant"}, {"id": 1, "name": "dog"}, {"id": 3, "name": "elk"}],
}


def labels(listing):
    return listing.entries["label"].tolist()


def kept(listing):
    return {name: column.to_pylist() for name, column in listing.kept.items()}


@pytest.mark.parametrize(
    "text",
    [
        "1.png dog\n2.png cat",
        "/1.png\tdog\n/2.png\tcat",
        "id,label\n1,dog\n2,cat",
        "filename, dog, cat\n1.png, 1, 0\n2.png, 0, 1",
    ],
)
def test_a_list_may_lack_a_header_suffixes_or_a_label_column(tmp_path, text):
    root = write_files(tmp_path / "photos", PICTURES)
    listing = listing_of(write_files(tmp_path, {"list.txt": text}) / "list.txt", root=str(root))
    assert (listing.entries["path"].tolist(), labels(listing), listing.warnings) == (list(PICTURES), ["dog", "cat"], [])


def test_a_missing_file_does_not_move_the_paths_of_the_others(tmp_path):
    write_files(tmp_path, PICTURES | {"list.txt": "/1.png 0\n/gone.png 0"})
    assert listing_of(tmp_path / "list.txt").entries["path"].tolist() == ["1.png", "gone.png"]


def test_an_id_with_two_files_and_a_row_with_two_ones_get_warnings(tmp_path):
    write_files(tmp_path, PICTURES | {"1.jpg": png(3), "a.csv": "id,dog,cat\n1,1,0\n2,1,1"})
    twins, several = listing_of(tmp_path / "a.csv").warnings
    assert ("the first is read" in twins, 'such as "dog|cat"' in several) == (True, True)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "beside",
    [
        {"metadata.csv": "file_name,label\n2.png,cat\n1.png,dog"},
        {"_classes.csv": "filename,cat,dog\n1.png,0,1\n2.png,1,0"},
        {"1.cls": "dog\n", "2.cls": "cat"},
        {"1.json": {"label": "dog"}, "2.json": {"label": "cat"}},
    ],
)
def test_labels_beside_the_pictures_are_read(tmp_path, beside, zipped):
    files = {f"{split}/{name}": each for split in ("train", "test") for name, each in (PICTURES | beside).items()}
    listing = listing_of(write_zip(tmp_path / "a.zip", files) if zipped else write_files(tmp_path, files))
    assert (labels(listing), listing.warnings, listing.left_out) == (["dog", "cat"] * 2, [], [])


def test_class_folders_keep_their_numbers_unless_the_metadata_contradicts_them(tmp_path):
    write_files(tmp_path, "a/1.png a/2.png b/1.png")
    rows = "file_name,label\na/1.png,z\na/2.png,{}\nb/1.png,y"
    agreed = listing_of(write_files(tmp_path, {"metadata.csv": rows.format("z")}))
    assert (labels(agreed), agreed.warnings) == (list("aab"), [])
    contested = listing_of(write_files(tmp_path, {"metadata.csv": rows.format("y")}))
    assert (labels(contested), "the folders are not used" in contested.warnings[0]) == (list("zyy"), True)
    assert labels(listing_of(tmp_path, class_depth=1)) == list("aab")


@pytest.mark.parametrize(("beside", "words"), [("answers.csv", "such as answers.csv"), ("1.txt", "such as 1.txt")])
def test_labels_that_are_not_read_are_pointed_out(tmp_path, beside, words):
    (warning,) = listing_of(write_files(tmp_path, PICTURES | {beside: "x"})).warnings
    assert words in warning


def test_metadata_without_a_known_label_column_names_the_key(tmp_path):
    write_files(tmp_path, PICTURES | {"metadata.csv": "file_name,breed\n1.png,pug\n2.png,collie"})
    assert "metadata.csv has no label column" in listing_of(tmp_path).warnings[0]
    assert labels(listing_of(tmp_path, columns={"label": "breed"})) == ["pug", "collie"]


def test_a_second_file_labels_its_own_split_and_is_watched(tmp_path):
    images = write_files(tmp_path / "images", "train_images/1.png train_images/2.png test_images/1.png")
    for breed, expected in (("cat", [1, 0, -1]), ("elk", [0, 1, -1])):
        write_files(tmp_path, {"train.csv": f"id,breed\n1,dog\n2,{breed}\n3,dog"})
        run = InProcess(
            tmp_path, images=images, source={"labels": tmp_path / "train.csv", "columns": {"label": "breed"}}
        )
        assert run.table("manifest.parquet")["class_id"].tolist() == expected
    assert "train.csv, line 4 names no image" in run.warnings("tables/manifest.parquet")
    with pytest.raises(UserError, match=r"line 2: .* several images have that name"):
        listing_of(images, labels=str(write_files(tmp_path, {"all.csv": "id,label\n1,dog"}) / "all.csv"))


def test_the_rows_of_an_array_take_their_labels_from_a_file_of_as_many(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as pictures, h5py.File(tmp_path / "y.h5", "w") as answers:
        pictures["x"], answers["y"] = np.zeros((2, 8, 8, 3), np.uint8), np.reshape([1, 0], (2, 1, 1, 1))
    np.save(tmp_path / "y.npy", [1, 0])
    write_files(tmp_path, {"y.csv": "label\n1\n0", "long.csv": "label\n1\n0\n1"})
    for name in ("y.h5", "y.npy", "y.csv"):
        run = InProcess(tmp_path, images=tmp_path / "x.h5", source={"labels": tmp_path / name})
        assert run.table("manifest.parquet")["class_id"].tolist() == [1, 0]
    with pytest.raises(UserError, match="3 rows for 2 pictures"):
        listing_of(tmp_path / "x.h5", labels=str(tmp_path / "long.csv"))


def test_coco_numbers_all_its_categories_by_their_ids(tmp_path):
    path = write_files(tmp_path, PICTURES | {"a.json": COCO}) / "a.json"
    listing = listing_of(path)
    assert (listing.classes, listing.entries["class_id"].tolist()) == (["dog", "elk", "ant"], [2, 0])
    assert ("category 7 is class 2" in listing.warnings[0], 'such as "elk"' in listing.warnings[1]) == (True, True)
    assert listing_of(path, numbering="written").entries["class_id"].tolist() == [7, 1]
    path.write_text(path.read_text()[:-20])
    with pytest.raises(UserError, match=r"a\.json: not valid JSON"):
        listing_of(path)


def test_coco_with_several_objects_points_to_keep_which_gives_lists(tmp_path):
    several = COCO | {"annotations": [note | {"image_id": 8} for note in COCO["annotations"]]}
    path = write_files(tmp_path, PICTURES | {"a.json": several}) / "a.json"
    assert "1 image with several categories" in listing_of(path).warnings[0]
    listing = listing_of(path, keep=["bbox", "category", "width"])
    assert kept(listing) == {
        "bbox": [[[1, 2, 3, 4.5], [5, 6, 7, 8]], []],
        "category": [["ant", "dog"], []],
        "width": [20, 21],
    }
    assert listing.warnings == []


FORMS = {
    "csv": lambda root: (
        write_files(
            root,
            PICTURES
            | {"a.csv": 'path,age,caption,boxes,tags\n1.png,1.5,A dog.,"[[1,2],[3,4]]",a|b\n2.png,NA,007,[],a'},
        )
        / "a.csv"
    ),
    "jsonl": lambda root: write_files(root, PICTURES | {"a.jsonl": JSON_LINES}) / "a.jsonl",
    "metadata": lambda root: write_files(root, PICTURES | {"metadata.jsonl": JSON_LINES}),
    "parquet": lambda root: write_parquet(root / "a.parquet", PICTURES.values(), **KEPT),
    "webdataset": lambda root: write_tar(root / "a.tar", PICTURES | {"1.json": RECORDS[0], "2.json": RECORDS[1]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_numbers_text_and_lists_are_kept_from_every_form(form, tmp_path):
    images = FORMS[form](tmp_path / "images")
    run = InProcess(tmp_path / "run", images=images, source={"keep": list(KEPT)})
    assert read_kept(run.make(run.dataset.listing)).to_pydict() == {"index": [0, 1], **KEPT}
    assert run.warnings("tables/manifest.parquet") == ""
    with pytest.raises(UserError, match='nothing is named "agee"'):
        listing_of(images, keep=["agee"])


def test_a_text_member_is_kept_with_one_type_over_all_shards(tmp_path):
    for shard, caption in enumerate(("12", "A dog.")):
        write_tar(tmp_path / f"{shard}.tar", {"0.png": png(0), "0.txt": caption, "0.age": f"{shard}.5"})
    assert kept(listing_of(tmp_path, keep=["txt", "age"])) == {"txt": ["12", "A dog."], "age": [0.5, 1.5]}


def test_a_part_of_a_structure_is_kept_by_its_dotted_name(tmp_path):
    objects = {"lists": [{"id": [1, 2]}, {"id": []}], "records": [[{"id": 1}, {"id": 2}], []]}
    path = write_parquet(tmp_path / "a.parquet", PICTURES.values(), **objects)
    assert list(kept(listing_of(path, keep=["lists.id", "records.id"])).values()) == [[[1, 2], []]] * 2
    with pytest.raises(UserError, match=r'"lists" cannot be kept .* as in lists\.part'):
        listing_of(path, keep=["lists"])


def test_a_kept_array_is_not_taken_for_the_labels_or_the_pictures(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"x": np.zeros((2, 8, 8, 3), np.uint8), "y": [0.5, 2.0], "boxes": np.ones((2, 5, 2), np.float16)})
    listing = listing_of(tmp_path / "a.h5", keep=["y", "boxes"])
    assert (kept(listing), listing.warnings) == ({"y": [0.5, 2], "boxes": [[[1, 1]] * 5] * 2}, [])


def test_a_changed_kept_value_changes_the_listing_and_not_the_audit(tmp_path):
    runs = []
    write_files(tmp_path, PICTURES)
    for age in (3, 4):
        write_files(tmp_path, {"a.csv": f"path,target\n1.png,{age}\n2.png,9"})
        runs.append(run := InProcess(tmp_path, images=tmp_path / "a.csv", source={"keep": "target", "exclude": "2.*"}))
        run.table("quarantine.csv")
        assert read_kept(run.make(run.dataset.listing))["target"].to_pylist() == [age]
    assert runs[1].ran == ["merge_audit"]
