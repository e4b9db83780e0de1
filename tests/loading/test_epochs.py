"""Ranks, padding, weights and resuming."""

import json
import pickle
import random
import shutil
from collections import Counter
from itertools import islice

import pytest
import torch
from conversions import engines_of
from exports import COUNT, KEPT, boxes_of, export, index_in, label_of, make_marked
from PIL import Image

import feedbench
from feedbench.errors import UserError

STORES = ("folder", "hdf5_packed", "lmdb", "hdf5", "pytables", "parquet", "webdataset", "ffcv")
READERS = [
    (store, engine) for store in STORES for engine in engines_of(store) if engine in ("threads", "torch", "ffcv")
]
FIELDS = ["index", "path", "padding", *KEPT]


def opened(folder, **options):
    return feedbench.open_loader(
        folder, **{"size": 8, "batch_size": 4, "workers": 1, "seed": 0, "fields": FIELDS, **options}
    )


def real_samples(batches):
    """Checks each sample against its pixels, and gives the indices of those that are no padding."""
    found = []
    for images, labels, fields in batches:
        indices = index_in(images)
        assert fields["index"].tolist() == indices
        assert labels.tolist() == [label_of(index) for index in indices]
        assert fields["path"] == [f"é{index}.png" for index in indices]
        assert fields["score"].tolist() == [index / 4 for index in indices]
        assert fields["caption"] == [f'picture "{index}" ✓' for index in indices]
        assert [each.tolist() for each in fields["boxes"]] == [boxes_of(index) for index in indices]
        assert fields["tags"].tolist() == [[index % 2, index % 3] for index in indices]
        found += fields["index"][~fields["padding"]].tolist()
    return found


def order(batches):
    return [fields["index"].tolist() for *_, fields in batches]


@pytest.mark.parametrize(("store", "engine"), READERS)
def test_every_sample_arrives_once_however_an_epoch_is_divided_and_interrupted(marked, store, engine):
    chance = random.Random(f"{store} {engine}")
    # Each FFCV loader compiles its pipeline, and each worker is a process.
    for _ in range({"threads": 6, "torch": 4 if store in ("parquet", "webdataset") else 1, "ffcv": 1}[engine]):
        fixed = {"engine": engine, "seed": chance.randrange(99), "shuffle": chance.random() < 0.8}
        fixed["pad"], state, seen = chance.random() < 0.5, None, []
        for last in (False, True) if engine == "ffcv" else (False, False, True):
            world = 1 if engine == "ffcv" else chance.randint(1, 3)
            way = {"world_size": world, "workers": chance.choice([0, 0, 1, 2, 3]), "batch_size": chance.randint(1, 7)}
            taken, states = None if last else chance.randint(0, 3), []
            for rank in range(world):
                loader = opened(marked(store), rank=rank, **fixed, **way)
                if state:
                    loader.load_state_dict(state)
                loader.set_epoch(5)
                batches = iter(loader)
                seen += real_samples(islice(batches, taken))
                states.append(json.loads(json.dumps(loader.state_dict())))
                loader.close()
            state = states[0]
        assert sorted(seen) == list(range(COUNT)), fixed


@pytest.mark.parametrize(
    ("store", "before", "after"),
    [
        ("hdf5_packed", {"workers": 1}, {"workers": 2, "engine": "torch"}),
        ("webdataset", {"workers": 3}, {"workers": 3}),
        ("parquet", {"workers": 0}, {"workers": 0}),
    ],
)
@pytest.mark.parametrize("taken", [2, 6])
def test_a_resumed_loader_delivers_the_very_next_batches(marked, store, before, after, taken):
    unbroken, resumed = (opened(marked(store), rank=1, world_size=2, **each) for each in (before, after))
    list(unbroken)
    batches = iter(unbroken)
    list(islice(batches, taken))
    resumed.load_state_dict(unbroken.state_dict())
    assert resumed.epoch == (1 if taken < 6 else 2)
    expected = [*batches, *unbroken]
    found = [batch for _ in range(resumed.epoch, 3) for batch in resumed]
    assert order(found) == order(expected)
    assert all(torch.equal(ours[0], theirs[0]) for ours, theirs in zip(found, expected, strict=True))


@pytest.mark.parametrize("store", ["lmdb", "webdataset"])
def test_resuming_decodes_no_skipped_sample(marked, store):
    calls = []
    first, second = (
        opened(marked(store), engine="torch", workers=0, transform=each)
        for each in (None, lambda image: calls.append(1) or image)
    )
    list(islice(first, 10))
    second.load_state_dict(first.state_dict())
    assert len(real_samples(second)) == len(calls) == COUNT - 40


def test_a_state_is_refused_within_an_epoch_of_another_order(marked):
    loader, other = opened(marked()), opened(marked(), seed=1)
    list(islice(loader, 2))
    with pytest.raises(UserError, match="seed was 0, and is 1"):
        other.load_state_dict(loader.state_dict())
    with pytest.raises(UserError, match="not the state_dict"):
        other.load_state_dict({"epoch": 1})
    list(loader)
    other.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="discards the state loaded for epoch 1"):
        other.set_epoch(0)


@pytest.mark.parametrize("store", ["hdf5_packed", "parquet", "webdataset"])
@pytest.mark.parametrize("pad", [True, False])
def test_validation_on_three_ranks_counts_each_image_once(marked, store, pad):
    seen = []
    for rank in range(3):
        loader = opened(marked(store), pipeline="eval", rank=rank, world_size=3, pad=pad, workers=2, batch_size=5)
        batches = list(loader)
        assert [index for batch in order(batches) for index in batch] == loader.indices.tolist()
        assert (len(batches), len(loader.indices)) == (len(loader), 16 if pad or rank < 2 else 15)
        seen += real_samples(batches)
    assert sorted(seen) == list(range(COUNT))


def test_the_rank_is_settled_when_iteration_starts(marked, monkeypatch):
    loader = pickle.loads(pickle.dumps(opened(marked())))
    assert len(loader) == 12
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    loader.sampler.set_epoch(3)
    expected = opened(marked(), rank=1, world_size=2)
    expected.set_epoch(3)
    assert (len(loader), order(loader)) == (6, order(expected))
    assert loader.dataset.indices[list(loader.sampler)].tolist() == [each for batch in order(loader) for each in batch]


def test_a_state_of_another_dataset_of_the_same_length_is_refused(marked, tmp_path):
    table = make_marked(tmp_path / "images")
    Image.new("RGB", (60, 60)).save(tmp_path / "images/é3.png")
    loader, other = opened(marked()), opened(export(tmp_path / "work", table), fields=None)
    list(islice(loader, 2))
    with pytest.raises(UserError, match="the dataset's checksum was"):
        other.load_state_dict(loader.state_dict())
    copy = opened(shutil.copytree(marked(), tmp_path / "copy"))
    copy.load_state_dict(loader.state_dict())
    assert len(real_samples(copy)) == COUNT - 8


def test_balanced_weights_draw_the_classes_equally_and_each_draw_gets_its_own_crop(marked):
    loader = opened(marked(), weights="balanced", batch_size=COUNT, fields=["index", "crop"])
    epochs = [next(iter(loader)) for _ in range(40)]
    counts = Counter(label for _, labels, _ in epochs for label in labels.tolist())
    assert all(abs(count - 40 * COUNT / 3) < 80 for count in counts.values())
    fields = epochs[0][2]
    assert len(fields["index"].unique()) < len(fields["crop"].unique(dim=0)) == COUNT


def test_weights_follow_the_datasets_order_and_resume(marked):
    weights = [float(label == 0) for label in opened(marked()).dataset.targets]
    first, second = (opened(marked(), weights=weights) for _ in range(2))
    batches = iter(first)
    assert set(real_samples(islice(batches, 8))) == set(range(6))
    second.load_state_dict(first.state_dict())
    assert order(second) == order(batches)


def test_drop_last_with_too_few_samples_is_refused(marked):
    with pytest.raises(UserError, match="47 samples do not fill 3 x 16"):
        opened(marked(), drop_last=True, batch_size=16, rank=0, world_size=3)
