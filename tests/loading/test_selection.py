"""Subsets, joins, samplers, repeats, and what a loader tells of itself."""

import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from exports import COUNT, export, index_in, label_of, make_marked
from marked_folders import CLASSES, make_marked_folder
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, WeightedRandomSampler
from torchvision import transforms

import feedbench
from feedbench.errors import UserError

FIELDS = ["index", "path", "padding"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_marked_folder(tmp_path_factory.mktemp("folder"))


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    root = tmp_path_factory.mktemp("splits")
    make_marked_folder(root / "train", 12)
    return make_marked_folder(root / "val", 6, first=12).parent


def opened(path, **options):
    sizes = {} if "recipe" in options else {"size": 8}
    sizes |= {} if "batch_sampler" in options else {"batch_size": 4}
    fields = FIELDS[:2] if {"sampler", "batch_sampler"} & options.keys() else FIELDS
    return feedbench.open_loader(path, **{"workers": 1, "seed": 0, "fields": fields, **sizes, **options})


def rows(batches):
    """The index, the number in the pixels, the label and the path of each sample that is no padding."""
    return [
        row[:4]
        for images, labels, fields in batches
        for row in zip(
            fields["index"].tolist(),
            index_in(images),
            labels.tolist(),
            fields["path"],
            fields.get("padding", [False] * len(labels)),
            strict=True,
        )
        if not row[4]
    ]


def indices(batches):
    return [row[0] for row in rows(batches)]


@pytest.mark.parametrize("store", ["hdf5_packed", "lmdb", "webdataset", "ffcv", "at a URL"])
def test_each_chosen_sample_arrives_once_however_the_epoch_is_divided_and_interrupted(marked, folder, tmp_path, store):
    chance = random.Random(store)
    first = f"file://{marked()}" if store == "at a URL" else marked(store)
    known = [(index, index, "abc"[label_of(index)], f"é{index}.png") for index in range(COUNT)]
    known += [
        (COUNT + index, index, CLASSES[index // 10], f"{CLASSES[index // 10]}/{index:02d}.png") for index in range(30)
    ]
    for joined in (False, True, True):
        pool = known if joined else known[:COUNT]
        subset, exclude = chance.sample(pool, len(pool) * 3 // 4), chance.sample(pool, 5)
        classes = chance.sample(sorted({row[2] for row in pool}), 2 + 2 * joined)
        fixed = {
            "subset": [chance.choice([row[0], row[3]]) for row in subset],
            "exclude": np.array([row[0] for row in exclude]),
        }
        fixed |= {
            "classes": classes,
            "shuffle": chance.random() < 0.8,
            "pad": chance.random() < 0.5,
            "cache_dir": tmp_path,
        }
        state, seen = None, []
        for taken in (2, None):
            way = {
                "world_size": chance.randint(1, 2),
                "batch_size": chance.randint(1, 3),
                "workers": chance.randint(0, 1),
            }
            states = []
            for rank in range(way["world_size"]):
                loader = opened([first, folder] if joined else first, rank=rank, **fixed, **way)
                if state:
                    loader.load_state_dict(state)
                seen += rows(islice(loader, taken))
                states.append(json.loads(json.dumps(loader.state_dict())))
            state = states[0]
        wanted = [
            (*row[:2], classes.index(row[2]), row[3]) for row in subset if row not in exclude and row[2] in classes
        ]
        assert (sorted(seen), loader.classes) == (sorted(wanted), classes)


SAMPLERS = {
    "random": lambda dataset: {"sampler": RandomSampler(dataset)},
    "own generator": lambda dataset: {"sampler": RandomSampler(dataset, generator=torch.Generator().manual_seed(3))},
    "weighted": lambda dataset: {"sampler": WeightedRandomSampler(dataset.targets, 25)},
    "distributed": lambda dataset: {"sampler": DistributedSampler(dataset, 2, 1)},
    "batches": lambda dataset: {"batch_sampler": BatchSampler(RandomSampler(dataset), 7, False)},
    "uneven batches": lambda dataset: {"batch_sampler": [[0], [5, 5, 2], [9, 1], [3, 4, 6, 7]]},
}


@pytest.mark.parametrize("engine", ["threads", "torch"])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_sampler_gives_the_order_and_resumes(folder, kind, engine):
    dataset = feedbench.open_dataset(folder, exclude=[0, 1, 2])
    stock = DataLoader(
        dataset.indices.tolist(), **{"batch_size": 4} if "batches" not in kind else {}, **SAMPLERS[kind](dataset)
    )
    unbroken, resumed = (opened(dataset, engine=engine, workers=0, **SAMPLERS[kind](dataset)) for _ in range(2))
    for epoch in range(2):
        if kind == "distributed":
            stock.sampler.set_epoch(epoch)
        torch.manual_seed(epoch)
        expected = [[int(dataset.indices[each]) for each in batch] for batch in stock.batch_sampler]
        torch.manual_seed(epoch)
        batches = iter(unbroken)
        first, state = list(islice(batches, 2)), json.dumps(unbroken.state_dict())
        rest = list(batches)
        assert [index_in(images) for images, *_ in first + rest] == expected
    assert len(unbroken) == len(stock)
    resumed.load_state_dict(json.loads(state))
    assert [torch.equal(ours[0], theirs[0]) for ours, theirs in zip(resumed, rest, strict=True)] == [True] * len(rest)


def test_an_epoch_that_is_set_on_the_sampler_itself_holds(folder):
    dataset = feedbench.open_dataset(folder)
    loader = opened(dataset, sampler=(sampler := DistributedSampler(dataset, 2, 0)))
    loader.sampler.set_epoch(7)
    assert (indices(loader), loader.epoch) == (list(sampler), 8)
    assert sampler.epoch == 7


def test_a_sampler_that_cannot_repeat_its_order_is_not_resumed(folder):
    class Unseeded(list):
        def __iter__(self):
            return iter(random.sample(range(30), 30))

    loader, other = (opened(folder, sampler=Unseeded(range(30))) for _ in range(2))
    list(islice(loader, 2))
    with pytest.raises(UserError, match="the sampler gives another order"):
        other.load_state_dict(loader.state_dict())


def test_repeats_come_with_other_crops_in_an_epoch_of_the_usual_length(marked):
    ranks = [
        opened(marked(), repeats=3, rank=rank, world_size=2, pad=False, fields=[*FIELDS, "crop"]) for rank in (0, 1)
    ]
    batches = [batch for loader in ranks for batch in loader]
    assert sorted(Counter(indices(batches)).values()) == [2] + [3] * 15
    assert len(torch.cat([fields["crop"] for *_, fields in batches]).unique(dim=0)) == COUNT


def test_weights_go_by_index_or_path(marked):
    weights = dict.fromkeys(range(3, COUNT), 0) | {"é2.png": 0, 1: 9}
    counts = Counter(indices(opened(marked(), weights=weights)))
    assert (sorted(counts), counts[1] > 3 * counts[0]) == ([0, 1], True)


@pytest.mark.parametrize("exported", [False, True])
def test_several_splits_keep_their_indices_and_a_list_to_exclude_serves_all(splits, tmp_path, exported):
    path = export(tmp_path, splits) if exported else splits
    both = opened(path, split=["train", "val"], exclude=[1, "val/ant/00.png"])
    assert sorted(row[:2] for row in rows(both)) == [(each, each) for each in range(18) if each not in (1, 12)]
    assert sorted(indices(opened(path, exclude=[1, 17, "val/ant/00.png"]))) == [0, *range(2, 12)]
    with pytest.raises(UserError, match="subset: 17 is not among the samples"):
        opened(path, subset=[1, 17])


def test_an_export_knows_the_rows_that_its_audit_left_out(tmp_path):
    table = make_marked(tmp_path / "images")
    (tmp_path / f"images/é{COUNT - 1}.png").write_bytes(b"broken")
    assert len(opened(export(tmp_path / "work", table), exclude=[0, COUNT - 1]).dataset) == COUNT - 2


def test_a_file_is_known_by_any_path_that_reaches_it(folder, monkeypatch):
    monkeypatch.chdir(folder / "ant")
    assert feedbench.open_dataset(folder, subset=["00.png", folder / "cat/29.png"]).indices.tolist() == [0, 29]


def test_joined_datasets_match_their_classes_by_name_and_keep_their_transform(folder, tmp_path):
    other = make_marked_folder(tmp_path, 4, ["bee", "dog"], first=30)
    small = transforms.Compose([transforms.Resize((5, 6)), transforms.PILToTensor()])
    parts = [feedbench.open_dataset(each, transform=small) for each in (folder, other)]
    loader = feedbench.open_loader(parts, shuffle=False, batch_size=34)
    ((images, labels),) = loader
    assert (loader.classes, labels[-5:].tolist()) == ([*CLASSES, "dog"], [2, 1, 1, 3, 3])
    assert (images.shape, index_in(images), loader.indices.tolist()) == ((34, 3, 5, 6), *[list(range(34))] * 2)
    with pytest.raises(UserError, match=r"the path of several samples; give its index: \[0, 30\]"):
        opened([folder, folder], exclude=["ant/00.png"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": [30]}, "has no index 30; its last is 29"),
        ({"exclude": [-1]}, "has no index -1"),
        ({"exclude": ["00.png"]}, 'has no picture "00.png"; its paths are like "ant/00.png"'),
        ({"weights": {"ant/99.png": 2}}, "weights: .* has no picture"),
        ({"subset": np.ones(30, bool)}, r"give dataset.indices\[mask\]"),
        ({"classes": ["ant", "be"]}, 'has no class "be"; did you mean "bee"'),
        ({"classes": ["ant", "ant"]}, "twice"),
        ({"classes": ["ant"], "subset": [29]}, "leave no sample"),
        ({"sampler": [0], "shuffle": True}, "shuffle cannot go with sampler"),
        ({"sampler": [0], "world_size": 2}, "world_size cannot go with sampler"),
        ({"batch_sampler": [[0]], "drop_last": True}, "drop_last cannot go with batch_sampler"),
        ({"sampler": [30]}, "the sampler gives 30, and the dataset has 30 samples"),
        ({"repeats": 2, "shuffle": False}, "cannot go with shuffle=False"),
    ],
)
def test_a_mistaken_choice_is_explained(folder, options, message):
    with pytest.raises((UserError, ValueError), match=message):
        list(opened(folder, **options))


def test_set_size_holds_from_the_next_epoch(marked):
    loader, sizes = opened(marked(), views=[{"size": 16}, {"size": 8}], size=None, batch_size=30), []
    for _ in range(2):
        for views, *_ in loader:
            loader.set_size(32)
            sizes.append([view.shape[-1] for view in views])
    assert (sizes, loader.dataset[0][0][1].shape) == ([[16, 8]] * 2 + [[32, 16]] * 2, (3, 16, 16))


def test_the_loaders_dataset_follows_its_recipe(marked):
    loader = opened(marked(), pipeline="eval", mean=0.5, std=0.25, fields=None, batch_size=COUNT)
    (ours,), (stock,) = loader, DataLoader(loader.dataset, COUNT)
    assert [torch.equal(*pair) for pair in zip(ours, stock, strict=True)] == [True, True]


def test_a_datasets_transform_runs_in_the_kernel_and_follows_torchs_seed(folder, monkeypatch):
    recipe = transforms.Compose([transforms.RandomResizedCrop(12), transforms.ToTensor()])
    monkeypatch.setattr(transforms.RandomResizedCrop, "get_params", None)
    dataset, drawn = feedbench.open_dataset(folder, transform=recipe), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        drawn.append(dataset[3][0])
    assert (torch.equal(*drawn[:2]), torch.equal(*drawn[1:])) == (True, False)
    recipe.transforms[0].size = (4, 4)
    assert dataset[3][0].shape == (3, 4, 4)


@pytest.mark.parametrize("options", [{}, {"sampler": RandomSampler(range(30))}])
def test_show_draws_what_is_delivered_and_changes_no_state(folder, options):
    loader = opened(folder, size=192, mean=0.4, std=0.2, **options)
    state, random_state, sheet = loader.state_dict(), torch.get_rng_state(), np.asarray(loader.show(6))
    assert (loader.state_dict(), torch.equal(random_state, torch.get_rng_state())) == (state, True)
    first = next(iter(opened(folder, size=192, **options)))[0][0]
    assert np.array_equal(sheet[6:198, 6:198], first.permute(1, 2, 0))


def test_a_loader_tells_what_it_reads_and_where_its_steps_run(folder):
    recipe = transforms.Compose([transforms.CenterCrop(8), lambda image: image, transforms.ToTensor()])
    told = repr(opened(folder, recipe=recipe, classes=["ant", "bee"]))
    assert told.startswith(f"Reads 20 of 30 samples in 2 classes, in place from {folder}")
    assert [line.split(":")[0] for line in told.splitlines() if "CenterCrop" in line or "lambda" in line] == [
        "  kernel",
        "  Python",
    ]


class Relabelled:
    def __init__(self, dataset):
        self.dataset = dataset

    def __getattr__(self, name):
        return getattr(self.dataset, name)

    def __getitem__(self, item):
        return self.dataset[item][1] + 100


def test_a_wrapper_that_hands_on_attributes_is_not_passed_by(folder):
    dataset = feedbench.open_dataset(folder)
    (labels,) = torch.utils.data.DataLoader(Relabelled(dataset), batch_sampler=[[0, 29]])
    assert (labels.tolist(), len(dataset.__getitems__([0, 29]))) == ([100, 102], 2)


def test_a_target_transform_is_not_lost_with_the_transform(folder):
    dataset = feedbench.open_dataset(folder, target_transform=lambda label: label // 2)
    with pytest.raises(UserError, match="target_transform would be lost"):
        feedbench.open_loader(dataset, recipe=torch.nn.Identity())
    with pytest.raises(UserError, match="target_transform would be lost"):
        feedbench.open_dataset(dataset, transform=torch.nn.Identity())


def test_classes_are_numbered_alike_in_every_process_and_a_state_tells_how(folder):
    class Unordered(set):
        def __iter__(self):
            return iter(["cat", "ant"])

    assert feedbench.open_dataset(folder, classes=Unordered()).classes == ["ant", "cat"]
    first, second = (feedbench.open_loader(folder, classes=each) for each in (["ant", "cat"], ["cat", "ant"]))
    assert first.state_dict()["order"] != second.state_dict()["order"]


def test_repeats_that_would_be_dropped_or_not_marked_are_refused(folder):
    with pytest.raises(UserError, match="names the index 3 twice"):
        feedbench.open_loader(folder, subset=[3, 1, 3])
    with pytest.raises(ValueError, match="padding cannot go with sampler"):
        feedbench.open_loader(folder, sampler=[0, 1, 0], fields=["padding"])
