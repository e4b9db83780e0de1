"""Parquet that the real `datasets` library wrote, and that library as the baseline."""

import datasets
import pytest
from datasets_as_published import CLASSES, SAMPLES, TREE, delivered, exported, verified_baseline, write_files

import feedbench


@pytest.fixture
def published(tmp_path):
    features = datasets.Features({"image": datasets.Image(), "labels": datasets.ClassLabel(names=CLASSES)})
    for split, name in (("train", "train"), ("val", "validation")):
        rows = [
            {"image": {"bytes": content, "path": None}, "labels": label}
            for own, label, content in SAMPLES
            if own == split
        ]
        whole = datasets.Dataset.from_list(rows, features)
        for part in range(2):
            whole.shard(2, part).to_parquet(tmp_path / f"pets/data/{name}-{part:05d}-of-00002.parquet", batch_size=2)
    return tmp_path / "pets"


def test_its_parquet_delivers_the_pixels_and_labels_of_the_folder(published, tmp_path):
    export = exported(published, tmp_path / "a")
    assert delivered(export) == delivered(exported(write_files(tmp_path / "folder", TREE), tmp_path / "b"))
    assert feedbench.open_loader(export, size=8).classes == CLASSES


def test_it_is_the_baseline_of_parquet(published, tmp_path):
    assert verified_baseline(published, tmp_path / "work") == "datasets"


def test_what_it_saves_to_disk_delivers_what_its_parquet_does(published, tmp_path):
    files = {split: sorted(map(str, published.glob(f"data/{split}-*"))) for split in ("train", "validation")}
    splits = {
        split: datasets.Dataset.from_parquet(own, cache_dir=str(tmp_path / "cache")) for split, own in files.items()
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved", num_shards=dict.fromkeys(splits, 2))
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row)  # This leaves a cache beside the shards.
    assert delivered(exported(tmp_path / "saved", tmp_path / "a")) == delivered(exported(published, tmp_path / "b"))
