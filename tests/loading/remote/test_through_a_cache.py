"""A file:// URL takes the same way through the cache as a bucket does."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from cached import COUNT, bytes_under, delivered

from feedbench import open_dataset, open_loader
from feedbench.errors import UserError

ASKED = {"batch_size": 8, "workers": 1, "size": 16, "fields": ["index", "padding"], "seed": 0}


@pytest.fixture
def opened(exports, tmp_path):
    def open_(store="hdf5_packed", share=None, **more):
        size = share and int(share * bytes_under(exports(store)))
        return open_loader(f"file://{exports(store)}", cache_dir=tmp_path, cache_size=size, **ASKED | more)

    return open_


def pictures(loader):
    return {
        index: (image.numpy().tobytes(), label)
        for images, labels, fields in loader
        for image, label, index in zip(images, labels.tolist(), fields["index"].tolist(), strict=True)
    }


@pytest.mark.parametrize(
    ("store", "engine", "share"),
    [
        *((store, "threads", 0.25) for store in ("hdf5_packed", "lmdb", "folder", "webdataset")),
        ("hdf5_packed", "torch", 0.25),
        ("parquet", "torch", None),
        ("ffcv", "threads", None),
    ],
)
def test_each_epoch_has_the_local_pictures_and_labels(exports, opened, store, engine, share):
    remote, local = opened(store, share, engine=engine), open_loader(exports(store), **ASKED | {"workers": 0})
    for _ in range(2):
        assert pictures(remote) == pictures(local)


def test_a_quarter_cache_is_never_exceeded_and_two_ranks_fetch_each_shard_once(exports, opened, tmp_path, caplog):
    # As in a real export, a shard lasts for several batches.
    ranks = [opened(share=0.25, rank=rank, world_size=2, batch_size=1) for rank in range(2)]
    assert f"the shuffle quality is {ranks[0].shuffle_quality:.2f}" in caplog.text
    seen, whole = [], bytes_under(exports())
    for batches in zip(*ranks, strict=True):
        seen += delivered(batches)
        assert bytes_under(tmp_path) <= whole / 4
    assert sorted(seen) == list(range(COUNT))
    assert sum(rank.fetched_bytes for rank in ranks) < 1.02 * whole


def test_ranks_at_their_own_pace_share_a_small_cache(opened):
    ranks = [opened(share=0.2, rank=rank, world_size=3) for rank in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert sorted(index for own in pool.map(delivered, ranks) for index in own) == list(range(COUNT))


def test_each_node_fetches_its_own_shards(exports, opened, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    loader = opened(share=0.25, rank=1, world_size=2)
    delivered(loader)
    assert loader.fetched_bytes < 0.65 * bytes_under(exports())


def test_uneven_nodes_are_refused(opened, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(UserError, match="all nodes must have as many ranks"):
        opened(share=0.25, rank=0, world_size=3)


def test_an_export_that_fits_is_fetched_once_and_then_shuffled_as_a_local_one(exports, opened):
    remote, local = opened(), open_loader(exports(), **ASKED)
    assert sorted(delivered(remote)) == list(range(COUNT))
    fetched = remote.fetched_bytes
    local.set_epoch(1)
    assert delivered(remote) == delivered(local)
    assert remote.fetched_bytes == fetched
    again = pickle.loads(pickle.dumps(opened()))
    assert len(delivered(again)) == COUNT
    assert again.fetched_bytes < fetched / 20


@pytest.mark.parametrize("share", [None, 0.25])
@pytest.mark.parametrize("world_size", [2, 3])
def test_an_epoch_resumes_with_any_number_of_ranks(opened, share, world_size, monkeypatch):
    monkeypatch.setattr("feedbench.loading.remote.prefetching._GRACE_S", 0.2)  # These ranks share one thread.
    before = [opened(share=share, rank=rank, world_size=2) for rank in range(2)]
    seen = [index for loader in before for index in delivered(islice(loader, 5))]
    after = [opened(share=share, rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    seen += [index for batches in zip(*after, strict=True) for index in delivered(batches)]
    assert sorted(seen) == list(range(COUNT))


@pytest.mark.parametrize("engine", ["threads", "torch"])
def test_a_second_loader_finds_room_in_mid_epoch(exports, opened, tmp_path, engine):
    training = iter(opened(share=0.14, engine=engine))
    seen = pictures(islice(training, 3))
    assert delivered(opened("lmdb", share=0.14, shuffle=False, pipeline="eval", batch_size=4)) == list(range(COUNT))
    assert seen | pictures(training) == pictures(open_loader(exports(), **ASKED))


def test_weights_draw_what_they_draw_locally(exports, opened):
    local = open_loader(exports(), weights="balanced", **ASKED)
    assert sorted(delivered(opened(share=0.25, weights="balanced"))) == sorted(delivered(local))


def test_a_shard_damaged_in_the_cache_is_fetched_again(exports, opened, tmp_path):
    loader, local = opened(pipeline="eval"), pictures(open_loader(exports(), pipeline="eval", **ASKED))
    delivered(loader)
    shard = next(tmp_path.rglob("*.h5"))
    shard.write_bytes(bytes(shard.stat().st_size))
    assert pictures(loader) == local


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda data: data[:-9] + bytes(9), "its checksum differs"), (lambda data: data[:-9], "it is cut short")],
)
def test_a_changed_shard_is_refused_before_any_of_its_samples(exports, tmp_path, change, cause):
    copy = shutil.copytree(exports(), tmp_path / "copy")
    (copy / "train-00002.h5").write_bytes(change((copy / "train-00002.h5").read_bytes()))
    seen = []
    with pytest.raises(UserError, match=f"train-00002.h5: changed since the export: {cause}"):
        seen.extend(open_loader(f"file://{copy}", cache_dir=tmp_path / "cache", shuffle=False, **ASKED))
    assert delivered(seen) == list(range(16))


@pytest.mark.parametrize(
    ("store", "share", "cause"),
    [("hdf5_packed", 0.05, "two of its shards"), ("parquet", 0.5, "one by one"), ("ffcv", 0.5, "one shard")],
)
def test_what_cannot_fit_is_refused(opened, store, share, cause):
    with pytest.raises(UserError, match=f"{cause}; raise it to"):
        opened(store, share)


def test_a_dataset_fetches_all_shards(exports, opened, tmp_path):
    remote, local = open_dataset(f"file://{exports()}", cache_dir=tmp_path / "own"), open_dataset(exports())
    assert remote[77] == local[77]
    ours, theirs = (
        each.dataset[77] for each in (opened(pipeline="eval"), open_loader(exports(), pipeline="eval", **ASKED))
    )
    assert (ours[0].tolist(), ours[1]) == (theirs[0].tolist(), theirs[1])
    assert remote.targets == local.targets
