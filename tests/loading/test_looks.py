"""Looks cost nothing, and no epoch comes twice unasked."""

import json
import random
import zlib
from itertools import islice

import pytest
import torch
from exports import COUNT, index_in

import feedbench

READERS = [("hdf5_packed", "threads"), ("lmdb", "torch"), ("webdataset", "torch")]


def opened(folder, **options):
    return feedbench.open_loader(folder, **{"size": 8, "batch_size": 5, "workers": 0, "fields": ["index"], **options})


def seen(batches):
    """Each batch's samples and pixels."""
    return [(*fields["index"].tolist(), zlib.crc32(images.contiguous().numpy())) for images, _, fields in batches]


def look(loader):
    return seen([next(iter(loader))])[0]


def samples(batches):
    return sorted(index for batch in batches for index in batch[:-1])


def documented_loop(loader, epochs):
    found = []
    for epoch in range(loader.epoch, epochs):
        loader.set_epoch(epoch)
        found += seen(loader)
    return found


def noisy(image):
    """Green is free, since blue tells the index."""
    image[1] = torch.randint(256, image[1].shape)
    return image


@pytest.mark.parametrize(("store", "engine"), READERS)
def test_every_epoch_is_whole_and_new_through_looks_reopening_and_resuming(marked, store, engine):
    chance = random.Random(f"{store} {engine}")
    for _ in range(3):
        world, numbered, size = chance.randint(1, 3), chance.random() < 0.4, chance.randint(2, 5)
        options = {"engine": engine, "world_size": world, "batch_size": size, "transform": noisy, "pad": False}
        options["fields"], orders, noise = ["index"], set(), []
        ranks = [opened(marked(store), rank=rank, **options) for rank in range(world)]
        for epoch in range(4):
            reopen, stop, delivered = chance.random() < 0.5, chance.choice([None, 2]), []
            for rank, loader in enumerate(ranks):
                loader = opened(marked(store), rank=rank, **options) if reopen else loader
                if numbered:
                    loader.set_epoch(epoch)
                for _ in range(chance.randint(0, 1)):
                    look(loader)
                batches = iter(loader)
                delivered += islice(batches, stop)
                if stop:
                    look(loader)
                    state, loader = json.dumps(loader.state_dict()), opened(marked(store), rank=rank, **options)
                    loader.load_state_dict(json.loads(state))
                    for _ in range(chance.randint(0, 2)):
                        look(loader)
                    delivered += loader
                ranks[rank] = loader
            assert [index for images, *_ in delivered for index in index_in(images)] == [
                index for *_, fields in delivered for index in fields["index"].tolist()
            ]
            assert samples(seen(delivered)) == list(range(COUNT))
            orders.add(frozenset(batch[:-1] for batch in seen(delivered)))
            noise += [image[1].numpy().tobytes() for images, *_ in delivered for image in images]
        assert (len(orders), len(set(noise))) == (4, 4 * COUNT)


@pytest.mark.parametrize("batch_size", [5, COUNT])
def test_looks_before_the_loop_cost_nothing_and_differ(marked, batch_size):
    loader, fresh = (opened(marked(), batch_size=batch_size) for _ in range(2))
    assert len({look(loader) for _ in range(25)}) == 25
    assert (loader.epoch, loader.state_dict()) == (0, fresh.state_dict())
    assert documented_loop(loader, 2) == documented_loop(fresh, 2)


@pytest.mark.parametrize("batches", [1, 3])
def test_a_look_after_loading_a_state_costs_nothing(marked, batches):
    unbroken, resumed = opened(marked()), opened(marked())
    running = iter(unbroken)
    list(islice(running, 4))
    resumed.load_state_dict(unbroken.state_dict())
    kept = iter(resumed)
    list(islice(kept, batches))
    assert documented_loop(resumed, 1) == seen(running)


@pytest.mark.parametrize("batches", [1, 2])
def test_a_look_in_mid_epoch_leaves_the_state_moving(marked, batches):
    loader, calm = opened(marked(), seed=0), opened(marked(), seed=0)
    for _ in zip(loader, calm, strict=True):
        if loader.state_dict()["progress"][0]["batches"] > 1:
            list(islice(loader, batches))
        assert loader.state_dict() == calm.state_dict()
    assert seen(loader) == seen(calm)


def test_a_look_leaves_an_unshuffled_loader_in_order(marked):
    loader = opened(marked(), shuffle=False)
    assert look(loader) != look(loader)
    assert [index for batch in seen(loader) for index in batch[:-1]] == loader.indices.tolist()


def test_a_loader_opened_anew_goes_on_unless_it_has_a_seed_or_is_told_the_epoch(marked):
    whole = opened(marked(), seed=0)
    expected = [seen(whole) for _ in range(3)]
    assert [seen(opened(marked(), seed=0)) for _ in range(2)] == [expected[0]] * 2
    assert [opened(marked()).epoch, documented_loop(opened(marked()), 1)] == [0, expected[0]]
    again = [seen(opened(marked())) for _ in range(3)]
    assert len({tuple(each) for each in expected + again}) == 6


def test_set_epoch_holds_for_one_epoch(marked):
    once, each = opened(marked(), seed=0), opened(marked(), seed=0)
    once.set_epoch(0)
    assert [batch for _ in range(3) for batch in seen(once)] == documented_loop(each, 3)


def test_iterations_that_are_cut_short_or_run_together_differ(marked):
    loader = opened(marked())
    assert len({tuple(seen(islice(loader, 3))) for _ in range(4)}) == 4
    first, second = map(seen, zip(*zip(loader, loader, strict=True), strict=True))
    assert (samples(first), samples(second), {*first} & {*second}) == (list(range(COUNT)), list(range(COUNT)), set())
