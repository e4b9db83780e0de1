"""The classic datasets as they are downloaded, rebuilt small. Each case.json says in words what is expected."""

import json

import pytest
from datasets_as_published import advised, following

from feedbench.errors import UserError
from feedbench.preparing.sources.protocol import split_order

# The labels in each split, the classes or their number, and words of the first warning, if there is one.
CASES = {
    "aircraft_spaces_in_labels": ({"": [0, 0, 1, 1, 2, 2]}, ["707-320", "Glider 172", "Jet 900"], None),
    "cars_advice": ({"train": [0, 1, 2] * 2, "test": [-1] * 3}, 3, "test are unlabelled"),
    "celeba_attributes": ({"": [0, 1] * 3}, 2, "-1 and 1 are read as no and yes"),
    "cityscapes_top": ({"train": [0, 0, 1, 1], "val": [2, 2, 3, 3]}, 4, "24 masks, as gtFine holds masks"),
    "eurosat_advice": ({"": [0, 0, 1, 1]}, ["Forest", "River"], None),
    "flowers_mat_labels": ({"": [2, 2, 0, 0, 1, 1]}, 3, None),
    "food_list_class_depth": ({"": [0, 0, 1, 1, 2, 2]}, ["bean_soup", "fish_pie", "plum_tart"], None),
    "hf_arrow": ({"train": [0, 1, 0, 1], "test": [0, 1]}, 2, None),
    "hf_fine_and_coarse": ({"train": [0, 1, 2, 3] * 2, "test": [0, 1, 2, 3]}, 4, '"fine_label", but "coarse_label"'),
    "img2dataset_files": ({"": [0] * 6}, 1, '"00000" and "00001" are read as shards'),
    "medmnist_npz": ({"train": [0, 1] * 3, "val": [0, 1], "test": [0, 1]}, 2, None),
    "mnist_idx": ({"train": [0, 1, 0, 1], "test": [0, 1]}, 2, None),
    "roboflow_coco_advice": ({"train": [0, 1, 0, 1], "valid": [-1, -1]}, ["bolt", "nut"], "valid are unlabelled"),
    "tar_of_tars": ({"": [0, 0, 0, 1, 1, 1]}, ["n001", "n002"], None),
    "voc_class_list": ({"": [-1, 1, 0, -1]}, 2, "(2 such rows), and is unlabelled"),
    "yolo_advice": ({"train": [0] * 4, "valid": [0, 0], "test": [0]}, 1, None),
}
# What one gets by giving the download's top folder, and then following the advice.
FOLLOWED = {
    "cars_advice/cars": {"train": [0, 1, 2] * 2, "test": [-1] * 3},
    "eurosat_advice/eurosat": {"train": [0, 0, 1, 1], "val": [0, 1], "test": [0, 1]},
    "flowers_mat_labels/flowers": {"train": [2, 0, 1], "val": [2], "test": [0, 1]},
    "food_list_class_depth/food": {"train": [0, 0, 1, 1, 2, 2], "test": [0, 1, 2]},
    "roboflow_coco_advice/rf": {"train": [0, 1, 0, 1], "valid": [0, 1]},
}


def listed(folder):
    config = json.loads((folder / "case.json").read_text())["config"]
    source = config.get("source", {})
    return following(
        folder / config["images"], source | {k: folder / source[k] for k in source.keys() & {"root", "labels"}}
    )


def labels_by_split(listing):
    rows = listing.entries
    return {split: rows["class_id"][rows["split"] == split].tolist() for split in split_order(rows)}


def test_every_case_has_its_test(real_data):
    assert {folder.name for folder in (real_data / "field-layouts").iterdir()} == {*CASES, "cifar_pickles"}


@pytest.mark.parametrize("name", CASES)
def test_a_classic_dataset_is_read_as_it_comes(name, real_data):
    listing, (labels, classes, words) = listed(real_data / "field-layouts" / name), CASES[name]
    assert labels_by_split(listing) == labels
    assert classes in (listing.classes, len(listing.classes))
    assert words in listing.warnings[0] if words else listing.warnings == []
    assert (listing.entries["size"] > 0).all()


def test_cifars_pickles_are_named(real_data):
    with pytest.raises(UserError, match=r"is a Python pickle, as CIFAR's batches .*numpy\.savez"):
        listed(real_data / "field-layouts/cifar_pickles")


def test_yolos_text_files_give_boxes_as_advised_or_can_be_kept(real_data):
    folder = real_data / "field-layouts/yolo_advice/yolo"
    (keys,) = advised(" ".join(following(folder, {}).warnings))
    assert following(folder, keys).box_classes == ["nut", "bolt"]
    assert following(folder, {"keep": "txt"}).kept["txt"].to_pylist() == [
        file.read_text().strip()
        for split in ("train", "valid", "test")
        for file in sorted(folder.glob(f"{split}/labels/*"))
    ]


@pytest.mark.parametrize("name", FOLLOWED)
def test_the_advice_on_a_whole_download_leads_to_its_labels_and_splits(name, real_data):
    folder, keys = real_data / "field-layouts" / name, {}
    for warning in following(folder, {}).warnings:
        keys |= next(iter(advised(warning)), {})
    assert labels_by_split(following(folder, keys)) == FOLLOWED[name]
