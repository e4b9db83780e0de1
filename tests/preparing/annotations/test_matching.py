import unicodedata

import pandas as pd
import pytest
from crowd import FIELDS, records_for, save_records, save_xml, touch_images
from in_process import InProcess
from stock_ffcv import write_annotated_ffcv

from feedbench.errors import UserError

PETS = ["cat/a.v1.jpg", "cat/one.jpg", "dog/café.jpg", "dog/one.jpg"]
SPLIT = ["train/cat/1.jpg", "train/cat/2.jpg", "train/dog/3.jpg", "val/cat/1.jpg", "val/dog/4.jpg"]


def passing(tmp_path, paths, *names):
    """The images that records with these names, all selected, let through."""
    table = save_records(tmp_path / "a.csv", *((name, 1) for name in names))
    run = InProcess(tmp_path / "run", images=touch_images(tmp_path / "images", paths), annotations=table)
    return [path for index, path in enumerate(paths) if index not in run.indices("not_selected.npy")], run


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("dog/one.jpg", "dog/one.jpg"),
        ("./dog/one", "dog/one.jpg"),
        ("a.v1.jpg", "cat/a.v1.jpg"),
        ("a.v1", "cat/a.v1.jpg"),
        ("C:\\data\\pets\\dog\\one.jpg", "dog/one.jpg"),
        ("/old/place/cat/one.jpg", "cat/one.jpg"),
        ("DOG/ONE.JPG", "dog/one.jpg"),
        (unicodedata.normalize("NFD", "café.jpg"), "dog/café.jpg"),
    ],
)
def test_a_path_a_file_name_or_a_stem_finds_its_image(tmp_path, name, image):
    assert passing(tmp_path, PETS, name)[0] == [image]


@pytest.mark.parametrize(
    ("paths", "names", "message"),
    [
        (PETS, ["one.jpg"], '"one.jpg" could be cat/one.jpg or dog/one.jpg'),
        (SPLIT, ["cat/1.jpg"], '"cat/1.jpg" could be train/cat/1.jpg or val/cat/1.jpg'),
        (["x.jpg", "x.png"], ["x"], '"x" could be x.jpg or x.png'),
        (["1.jpg"], ["cat/1.jpg", "dog/1.jpg"], "could both be the image 1.jpg"),
        (PETS, ["train/cat/one.jpg", "val/cat/one.jpg"], "could both be the image cat/one.jpg"),
        (PETS, ["train_xml/cat/one.jpg", "val_xml/cat/one.jpg"], "could both be the image cat/one.jpg"),
        (PETS, ["bird/one.jpg"], "no record matches an image"),
    ],
)
def test_an_ambiguous_or_foreign_name_is_refused(tmp_path, paths, names, message):
    with pytest.raises(UserError, match=message):
        passing(tmp_path, paths, *names)


def test_records_that_match_no_image_are_reported(tmp_path):
    kept, run = passing(tmp_path, PETS, "cat/one.jpg", "bird/one.jpg", "bird/one.jpg", "CAT/ONE.JPG")
    assert kept == ["cat/one.jpg"]
    assert run.table("unused_annotations.csv")[["name", "records"]].values.tolist() == [
        ["bird/one.jpg", 2],
        ["CAT/ONE.JPG", 1],
    ]
    assert '3 records match no image, such as "bird/one.jpg"' in run.warnings("not_selected.npy")


def test_indices_past_the_end_are_reported_and_counting_from_one_is_noticed(tmp_path):
    table = save_records(tmp_path / "a.csv", *((index, 1) for index in (1, 2, 3, 4)), key="index")
    run = InProcess(tmp_path / "run", images=touch_images(tmp_path / "images", PETS), annotations=table)
    assert run.table("unused_annotations.csv")["name"].tolist() == ["index 4"]
    assert "seem to count from 1" in run.warnings("not_selected.npy")


def test_annotations_of_train_leave_val_alone_and_say_so(tmp_path):
    kept, run = passing(tmp_path, SPLIT, "/old/train/cat/1.jpg", "dog/3.jpg")
    assert kept == ["train/cat/1.jpg", "train/dog/3.jpg", "val/cat/1.jpg", "val/dog/4.jpg"]
    assert "No record is about an image of val" in run.warnings("not_selected.npy")


def test_xml_of_another_split_is_not_taken_for_the_one_given(tmp_path):
    images = touch_images(tmp_path / "pets", [*SPLIT, "train/dog/nested/5.jpg"])
    records = records_for(["x/train/cat/2.jpg", "x/train/dog/5.jpg", "x/val/cat/1.jpg"])
    folder = save_xml(tmp_path / "xml", records.assign(selected=True, estimateTime=5))
    run = InProcess(tmp_path / "run", images=images / "train", annotations=folder)
    assert run.indices("not_selected.npy") == [0, 2]


def test_records_match_by_position_only_when_the_counts_agree(tmp_path):
    images = touch_images(tmp_path / "images", SPLIT)
    records = records_for(SPLIT).assign(selected=[True, False, True, True, True], estimateTime=5)
    records[FIELDS][:3].to_csv(tmp_path / "train.csv", index=False)
    records[FIELDS][:4].to_csv(tmp_path / "odd.csv", index=False)
    assert InProcess(tmp_path, images=images, annotations=tmp_path / "train.csv").indices("not_selected.npy") == [1]
    with pytest.raises(UserError, match="4 records cannot be matched by position with the 5 images"):
        InProcess(tmp_path, images=images, annotations=tmp_path / "odd.csv").path("not_selected.npy")


def test_records_that_fit_two_splits_by_position_are_refused(tmp_path):
    images = touch_images(tmp_path / "images", [*SPLIT, "test/cat/6.jpg", "test/dog/7.jpg"])
    records_for(range(2))[FIELDS].to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(UserError, match="its 2 records could be about val or test"):
        InProcess(tmp_path, images=images, annotations=tmp_path / "a.csv").path("not_selected.npy")


def test_an_ffcv_file_in_another_order_is_refused(tmp_path):
    file = write_annotated_ffcv(tmp_path / "a.ffcv", records_for(PETS).assign(label=[0, 1, 0, 1]))
    run = InProcess(tmp_path / "run", images=touch_images(tmp_path / "images", PETS), annotations=file)
    with pytest.raises(UserError, match=r'sample 1: its label is 1, but .* class 0 \("cat"\)'):
        run.path("not_selected.npy")
    with pytest.raises(UserError, match="keeps no paths"):
        InProcess(tmp_path, images=file, annotations=save_records(tmp_path / "a.csv", ("a", 1))).path("selected.npy")


def test_a_table_of_images_may_hold_its_own_annotations(tmp_path):
    touch_images(tmp_path, PETS)
    records = records_for([PETS[3], PETS[0], PETS[3], PETS[1]]).assign(selected=[0, 0, 1, 1], estimateTime=5)
    records.assign(label=records["path"].str[:3]).to_csv(tmp_path / "all.csv", index=False)
    run = InProcess(tmp_path / "run", images=tmp_path / "all.csv")
    assert (run.dataset.summary.count, run.indices("not_selected.npy")) == (3, [1])


def test_a_record_about_one_class_cannot_select_an_image_for_another(tmp_path):
    records = records_for([PETS[0]] * 2).assign(selected=[0, 1], label=["cat", "dog"])
    records.to_csv(touch_images(tmp_path, PETS) / "all.csv", index=False)
    with pytest.raises(UserError, match='line 3: "label" is "dog"; an earlier record gives this file another'):
        InProcess(tmp_path / "run", images=tmp_path / "all.csv")


def test_a_file_that_a_table_names_twice_gets_its_records_twice(tmp_path):
    touch_images(tmp_path, PETS)
    pd.DataFrame({"path": [PETS[0], PETS[1], PETS[0]], "label": "cat"}).to_csv(tmp_path / "images.csv", index=False)
    table = save_records(tmp_path / "a.csv", ("a.v1", 1))
    assert InProcess(tmp_path, images=tmp_path / "images.csv", annotations=table).indices("not_selected.npy") == [1]
