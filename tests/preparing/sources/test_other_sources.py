import io

import h5py
import hdf5plugin
import numpy as np
import pytest
from crowd import touch_images
from in_process import InProcess
from pictures import picture
from PIL import Image

from feedbench.errors import UserError
from feedbench.preparing.sources.listed_files import file_of
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Source, entries_of, kind_of, list_entries

PICTURES = np.stack([picture(seed, 20, 12) for seed in range(5)])


def source_of(path, **options):
    return Source(kind_of(path), str(path), 10**6, **options)


def read_all(source):
    listing = list_entries(source)
    return listing, list(map_pictures(source, listing.entries, lambda _, each: each.pixels, threads=2))


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return np.frombuffer(content.getvalue(), np.uint8)


def hdf5_of(folder, datasets, **options):
    with h5py.File(folder / "data.h5", "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **options)
    return folder / "data.h5"


@pytest.mark.parametrize(
    "datasets",
    [
        {"images": PICTURES, "labels": [2, 0, 2, 1, 0], "classes": ["a", "b", "c"]},
        {"raw/input": PICTURES.transpose(0, 3, 1, 2), "raw/output": [[2], [0], [2], [1], [0]]},
        {"x": PICTURES / 255, "y": np.eye(3)[[2, 0, 2, 1, 0]]},
        {"data": PICTURES.astype(np.int64), "target": ["dog", "ant", "dog", "cat", "ant"]},
        {"X": PICTURES.astype(np.float32), "Y": [2.0, 0.0, 2.0, 1.0, 0.0]},
    ],
)
def test_an_hdf5_array_gives_its_pictures_and_labels_in_order(tmp_path, datasets):
    listing, pictures = read_all(source_of(hdf5_of(tmp_path, datasets)))
    np.testing.assert_array_equal(pictures, PICTURES)
    assert listing.entries["class_id"].tolist() == [2, 0, 2, 1, 0]
    assert listing.entries["locator"].tolist() == list("01234")


def test_hdf5_rows_may_be_image_files_and_arrays_may_be_splits(tmp_path):
    path = hdf5_of(tmp_path, {"test_x": PICTURES[3:], "test_y": [1, 1], "train_y": [0, 1, 0]}, **hdf5plugin.Blosc())
    with h5py.File(path, "a") as file:
        encoded = file.create_dataset("train_x", (3,), h5py.vlen_dtype(np.uint8))
        for row in range(3):
            encoded[row] = png(PICTURES[row])
    listing, pictures = read_all(source_of(path))
    np.testing.assert_array_equal(pictures, PICTURES)
    assert listing.entries["split"].tolist() == ["train"] * 3 + ["test"] * 2
    assert listing.entries["class_id"].tolist() == [0, 1, 0, 1, 1]


@pytest.mark.parametrize("top", ["", "images/", "train/"])
def test_an_hdf5_dataset_per_image_takes_its_class_from_its_group(tmp_path, top):
    stored = [PICTURES[0], png(PICTURES[1]), np.void(png(PICTURES[2]).tobytes()), PICTURES[3].transpose(2, 0, 1)]
    names = [f"{top}{name}" for name in ("cat/a.jpg", "cat/deep/b.png", "dog/c", "dog/d")]
    listing, pictures = read_all(source_of(hdf5_of(tmp_path, dict(zip(names, stored, strict=True)) | {"mean": [0.5]})))
    np.testing.assert_array_equal(pictures, PICTURES[:4])
    assert listing.entries["path"].tolist() == names
    assert listing.entries["label"].tolist() == ["cat", "cat", "dog", "dog"]
    assert "such as mean" in listing.warnings[0]


def test_hdf5_datasets_without_groups_take_their_class_from_an_attribute(tmp_path):
    path = hdf5_of(tmp_path, {"a": PICTURES[0], "b": PICTURES[1]})
    with h5py.File(path, "a") as file:
        file["a"].attrs["label"], file["b"].attrs["label"] = 3, 1
    assert list_entries(source_of(path)).entries["class_id"].tolist() == [3, 1]


@pytest.mark.parametrize("as_attribute", [False, True])
def test_an_hdf5_group_for_each_sample_is_no_class(tmp_path, as_attribute):
    with h5py.File(path := hdf5_of(tmp_path, {f"s{row}/image": PICTURES[row] for row in range(3)}), "a") as file:
        for row, label in enumerate((1, 0, 1)):
            (file[f"s{row}/image"].attrs if as_attribute else file[f"s{row}"])["label"] = label
    listing = list_entries(source_of(path))
    assert (listing.entries["class_id"].tolist(), listing.warnings) == ([1, 0, 1], [])


def test_hdf5_labels_that_cannot_be_tied_to_the_pictures_are_not_passed_over(tmp_path):
    datasets = {f"train/images/{row}": PICTURES[row] for row in range(2)} | {"train/labels": np.uint8([1, 0])}
    left_out, one_class = list_entries(source_of(hdf5_of(tmp_path, datasets))).warnings
    assert "has 1 class for 2 pictures" in one_class
    assert "such as train/labels" in left_out
    with pytest.raises(UserError, match='"train/labels" labels the rows of an array'):
        list_entries(source_of(tmp_path / "data.h5", columns={"label": "train/labels"}))


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"images": PICTURES, "masks": PICTURES}, '"images" and "masks" could both be the pictures'),
        ({"images": PICTURES, "labels": [1, 2]}, "there are 5 pictures"),
        ({"images": PICTURES, "labels": [1, 2, 0.5, 1, 1]}, "row 2: 0.5 is not a class number"),
        ({"images": PICTURES, "fine_labels": [0] * 5, "coarse_labels": [0] * 5}, "could both be the labels"),
        ({"x": PICTURES.reshape(5, -1), "y": [0] * 5}, r'dataset "x": its shape is \(5, 720\); flattened pictures'),
        (
            {"x": PICTURES[[0] * 9], "y": [0] * 9} | dict.fromkeys("abc", PICTURES[0]),
            '"x": .* if these are the pictures',
        ),
        ({"numbers": [1.5, 2.5]}, "no images found"),
    ],
)
def test_an_unclear_hdf5_file_is_refused(tmp_path, datasets, message):
    with pytest.raises(UserError, match=message):
        list_entries(source_of(hdf5_of(tmp_path, datasets)))


def test_hdf5_arrays_can_be_named_in_the_config(tmp_path):
    path = hdf5_of(tmp_path, {"photos": PICTURES, "masks": PICTURES * 0, "kind": [4, 3, 2, 1, 0]})
    listing, pictures = read_all(source_of(path, columns={"image": "photos", "label": "kind"}))
    np.testing.assert_array_equal(pictures, PICTURES)
    assert listing.entries["class_id"].tolist() == [4, 3, 2, 1, 0]


def test_a_rewritten_hdf5_file_is_audited_again_and_a_cut_one_refused(tmp_path):
    path = hdf5_of(tmp_path, {"images": PICTURES})
    assert InProcess(tmp_path, images=path).table("duplicates.csv").empty
    hdf5_of(tmp_path, {"images": PICTURES[[0, 1, 2, 3, 0]]})
    assert InProcess(tmp_path, images=path).table("duplicates.csv")["index"].tolist() == [0, 4]
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(UserError, match=r"data\.h5: cannot be opened as HDF5"):
        InProcess(tmp_path, images=path)


def test_a_table_keeps_its_order_and_quarantines_a_missing_file(tmp_path, images):
    rows = ["cat\\2_001.jpg;Tabby;val", "ant/0_000.jpg;Ant;Train", "ant/gone.jpg;Ant;train", "./bee/1_002.jpg;;train"]
    (tmp_path / "list.csv").write_text("\n".join(["File Name;Species;Split", *rows]), encoding="utf-16")
    options = {"root": images, "columns": {"label": "species"}}
    run = InProcess(tmp_path / "run", images=tmp_path / "list.csv", source=options)
    assert run.table("manifest.parquet")[["path", "class_id", "width", "status"]].values.tolist() == [
        ["cat/2_001.jpg", 1, 97, "kept"],
        ["ant/0_000.jpg", 0, 96, "kept"],
        ["ant/gone.jpg", 0, 0, "quarantined"],
        ["bee/1_002.jpg", -1, 98, "kept"],
    ]
    assert set(run.sample()[0]["split"]) == {"train"}
    with pytest.raises(UserError, match=r"line 2: .*none of the table's files is found .* set source\.root"):
        InProcess(tmp_path / "run", images=(tmp_path / "list.csv").rename(tmp_path / "run/list.csv"))


def test_a_tables_own_records_may_have_other_names(tmp_path, images):
    rows = ["ant/0_000.jpg,ant,1,500,w1,a1", "ant/0_000.jpg,ant,0,500,w2,a2", "bee/1_000.jpg,bee,0,500,w1,a1"]
    (images / "a.csv").write_text("\n".join(["path,label,clicked,estimateTime,worker_id,assignment_id", *rows]))
    run = InProcess(tmp_path / "run", images=images / "a.csv", filter={"columns": {"selected": "clicked"}})
    assert run.table("manifest.parquet")["path"].tolist() == ["ant/0_000.jpg", "bee/1_000.jpg"]
    assert run.indices("selected.npy") == [0]


def test_train_goes_before_other_splits_that_start_with_its_name(tmp_path, images):
    (images / "a.csv").write_text("path,split\nant/0_000.jpg,val\nant/0_001.jpg,train_extra\nant/0_002.jpg,train\n")
    assert InProcess(tmp_path, images=images / "a.csv").dataset.summary.splits == ["train", "train_extra", "val"]


def test_class_numbers_beside_names_are_not_dropped_in_silence(images):
    (table := images / "a.csv").write_text("path,class_name,class_id\nant/0_000.jpg,ant,1\nbee/1_000.jpg,bee,0\n")
    (warning,) = list_entries(source_of(table)).warnings
    assert 'line 2: by its label this is class 0, and by "class_id" class 1' in warning
    numbered = list_entries(source_of(table, columns={"label": "class_id"}))
    assert (numbered.entries["class_id"].tolist(), numbered.warnings) == ([1, 0], [])
    table.write_text("path,class_id\nant/0_000.jpg,1\nbee/1_000.jpg,0\n")
    assert list_entries(source_of(table)).entries["class_id"].tolist() == [1, 0]


def test_paths_of_a_table_become_unique_and_never_lead_upwards(tmp_path, images):
    (tmp_path / "lists").mkdir()
    rows = ["../images/ant/0_000.jpg,10", f"{images}/bee/1_000.jpg,2", *["../images/ant/0_000.jpg,10"] * 2]
    (tmp_path / "lists/a.csv").write_text("\n".join(["path,label", *rows]))
    source = source_of(tmp_path / "lists/a.csv")
    listing = list_entries(source)
    assert listing.entries["path"].tolist() == ["ant/0_000.jpg", "bee/1_000.jpg", "ant/0_000~2.jpg", "ant/0_000~3.jpg"]
    assert listing.entries["class_id"].tolist() == [10, 2, 10, 10]
    assert file_of(source, list(entries_of(listing.entries))[3]) == images / "ant/0_000.jpg"
    assert "names a file again in 2 rows" in listing.warnings[0]


def test_labels_that_are_nearly_alike_or_missing_get_a_warning(images):
    (images / "a.csv").write_text("path,label\nant/0_000.jpg,ant\nant/0_001.jpg,\nant/0_002.jpg,Ant.\n")
    missing, alike = list_entries(source_of(images / "a.csv")).warnings
    assert "line 3 has no label" in missing
    assert '"Ant." and "ant" differ only' in alike


def listing_of_labels(folder, labels):
    rows = [f"{number}.jpg;{label}" for number, label in enumerate(labels)]
    (touch_images(folder, ["0.jpg"]) / "a.csv").write_text("\n".join(["path;label", *rows]))
    return list_entries(source_of(folder / "a.csv"))


@pytest.mark.parametrize("labels", [("2", "10", "NA"), ("2,0", "10,0", "#N/A"), ("2.00e+00", "1.00e+01", "nan")])
def test_class_numbers_stay_however_they_and_the_missing_ones_are_written(tmp_path, labels):
    assert listing_of_labels(tmp_path, labels).entries["class_id"].tolist() == [2, 10, -1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(("2", "10", "?"), '"?" is no whole number, so all labels are names'), (("a", "b", "NA"), '"NA" is a class')],
)
def test_a_label_that_changes_the_numbers_of_the_others_gets_a_warning(tmp_path, labels, message):
    (warning,) = listing_of_labels(tmp_path, labels).warnings
    assert f"a.csv, line 4: the label {message}" in warning


def test_a_table_finds_a_file_whose_accent_is_stored_in_the_other_form(tmp_path):
    Image.fromarray(PICTURES[0]).save(tmp_path / "caf\u00e9.png")
    (tmp_path / "a.csv").write_text("path,label\ncafe\u0301.png,x\n", encoding="utf-8")
    np.testing.assert_array_equal(read_all(source_of(tmp_path / "a.csv"))[1], PICTURES[:1])
