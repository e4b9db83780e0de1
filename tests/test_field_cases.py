"""Datasets as they are published, rebuilt small. Each case.json says in words what is expected, and this file in code.

The cases about pixels and logs are in test_field_cases_readers.py.
"""

import json
from contextlib import chdir

import numpy as np
import pytest
import test_field_cases_readers
from in_process import InProcess

from feedbench.preparing.listing import read_listing
from feedbench.preparing.sources.pictures import map_pictures

UNLABELLED_VAL = "The images in val and test are unlabelled"
IMAGENET = ({"train": [0, 0, 1, 1, 2, 2], "val": [-1] * 3, "test": [-1] * 3}, 3, UNLABELLED_VAL)
# The labels in each split, starting with the one to train on; the number of classes; words of the one warning, if any.
CASES = {
    "caffe_list": ({"": [0, 1, 0, 1]}, 2, None),
    "fuel_split_attribute": ({"train": [0, 1, 0, 1], "test": [0, 1]}, 2, None),
    "hf_imagefolder": ({"train": [0, 1, 0, 1], "test": [0, 1, 0, 1]}, 2, None),
    "hf_parquet": ({"train": [0, 1, 0, 1]}, 2, None),
    "ids_without_extension": ({"": [1, 0, 1, 0]}, 2, None),
    "imagenet_kaggle": IMAGENET,
    "imagenet_kaggle_top": IMAGENET,
    "images_and_masks": ({"": [0, 0, 1, 1]}, 2, "Ill/masks holds masks"),
    "inat_coco_json": ({"": [0, 0, 1, 1, 2, 2, 3, 3]}, 4, None),
    "jpeg_strings": ({"": [0, 1, 0, 1]}, 2, None),
    "kaggle_top": ({"train": [0] * 6, "test": [0]}, 1, "If train.csv holds the labels, give it as source.labels"),
    "labels_from_one": ({"": [1, 2, 3] * 2}, 4, "class 0 is empty"),
    "matlab_transposed": ({"": [0, 1, 2] * 2}, 3, None),
    "numbered_folders": ({"": list(range(12))}, 12, 'The folder "10" has the label 2'),
    "numbered_splits": ({"0": [1, 1, 0, 0, 0, 1], "1": [1, 1], "2": [0, 0]}, 2, '"0" is taken for it'),
    "pcam_label_shape": ({"": [0, 1] * 3}, 2, None),
    "pcam_two_files": ({"": [0] * 6}, 1, "If split_train_y.h5 holds the labels, give it as source.labels"),
    "places_letters": ({"": [0] * 4 + [1] * 6}, 2, "the classes may lie further down"),
    "plus_minus_one": ({"": [0, 1, 0, 1, 0, 1]}, 2, "-1 and 1 are read as no and yes"),
    "roboflow_one_hot": ({"": [1, 0, 1, 0]}, 2, None),
    "samples_last": ({"": list(range(1, 11)) * 4}, 11, "class 0 is empty"),
    "several_labels": ({"": [2, 0, 3, 4, 1]}, 5, "hold several labels in a cell"),
    "split_column_missed": ({"train": [0, 0, 1, 1], "test": [0, 1], "valid": [0, 1]}, 2, None),
    "training_and_test": ({"train": [0, 0, 0, 1, 1, 1], "test": [0, 1]}, 2, None),
    "unknown_formats_dropped": ({"": [0, 1, 0, 0, 1, 1]}, 2, "4 of the 6 files (.dcm, .npy)"),
    "webdataset_folder": ({"": [0, 1, 0, 1]}, 2, None),
    "webdataset_unpacked": ({"": [0, 1, 0, 1]}, 2, None),
}
VAL_SOLUTION = {"labels": "LOC_val_solution.csv", "columns": {"label": "PredictionString"}}
# The key that a warning names, and what it then gives.
SETTLED = [
    ("imagenet_kaggle", VAL_SOLUTION, {"train": [0, 0, 1, 1, 2, 2], "val": [0, 1, 2], "test": [-1] * 3}),
    ("images_and_masks", {"exclude": "*/masks/*"}, {"": [0, 0, 1, 1]}),
    ("kaggle_top", {"labels": "contest/train.csv"}, {"train": [0, 1, 2] * 2, "test": [-1]}),
    ("labels_from_one", {"numbering": "dense"}, {"": [0, 1, 2] * 2}),
    ("numbered_folders", {"numbering": "written"}, {"": [0, 1, 10, 11, *range(2, 10)]}),
    ("numbered_splits", {"splits": {"train": 0, "val": 1}}, {"train": [1, 1, 0, 0, 0, 1], "2": [0, 0], "val": [1, 1]}),
    ("pcam_two_files", {"labels": "split_train_y.h5"}, {"": [0, 1] * 3}),
    ("places_letters", {"class_depth": -1}, {"": [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]}),
    ("places_letters", {"labels": "train.txt"}, {"": [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]}),
]


def run_case(folder, work, **keys):
    config = json.loads((folder / "case.json").read_text())["config"]
    source = config.get("source", {}) | keys
    source |= {key: folder / source[key] for key in ("root", "labels") if key in source}
    return InProcess(work, images=folder / config["images"], source=source)


def labels_by_split(run):
    manifest = run.table("manifest.parquet")
    return [(split, manifest.query("split == @split")["class_id"].tolist()) for split in run.dataset.summary.splits]


def test_every_case_has_its_test(real_data):
    cases = {folder.name for folder in (real_data / "field-cases").iterdir()}
    assert cases - {*CASES, *test_field_cases_readers.CASES} == {"ascii_locale"}  # It needs a process of its own.


@pytest.mark.parametrize("name", CASES)
def test_a_published_dataset_is_read_rightly_or_warned_of(name, real_data, tmp_path):
    run, (labels, classes, words) = run_case(real_data / "field-cases" / name, tmp_path), CASES[name]
    assert labels_by_split(run) == list(labels.items())
    assert len(run.dataset.summary.classes) == classes
    assert len(run.table("quarantine.csv")) == (4 if name == "unknown_formats_dropped" else 0)
    # These cases repeat a few pictures.
    warnings = [line for line in run.warnings("tables/manifest.parquet").splitlines() if "Identical files" not in line]
    assert [words in line for line in warnings] == [True] if words else warnings == []


@pytest.mark.parametrize(("name", "keys", "labels"), SETTLED)
def test_the_key_that_a_warning_names_settles_it(name, keys, labels, real_data, tmp_path):
    run = run_case(real_data / "field-cases" / name, tmp_path, **keys)
    assert labels_by_split(run) == list(labels.items())
    assert CASES[name][2] not in run.warnings("tables/manifest.parquet")


def test_imagenets_list_for_val_is_advised_with_its_column(real_data, tmp_path):
    warning = run_case(real_data / "field-cases/imagenet_kaggle_top", tmp_path).warnings("tables/manifest.parquet")
    assert 'LOC_val_solution.csv", columns: {label: "PredictionString"}}' in warning


@pytest.mark.parametrize(("name", "size"), [("matlab_transposed", (16, 24)), ("samples_last", (32, 32))])
def test_arrays_in_another_order_give_upright_pictures(name, size, real_data, tmp_path):
    run = run_case(real_data / "field-cases" / name, tmp_path)
    with chdir(tmp_path):
        rows = read_listing(run.dataset.listing.out)
    for pixels in map_pictures(run.dataset.source, rows, lambda _, picture: picture.pixels):
        assert pixels.shape[:2] == size
        assert (np.argmax(pixels[0, -1]), np.argmax(pixels[-1, 0])) == (1, 2)  # Green at the top right, blue below.
