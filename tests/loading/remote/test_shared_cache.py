"""Jobs that share a cache's folder, and disks that are full or have no locks."""

import errno
import fcntl
import os
import pickle
import shutil
import tempfile
from collections import namedtuple
from pathlib import Path

import pytest
from cached import COUNT, bytes_under, delivered

from feedbench import open_loader
from feedbench.errors import UserError
from feedbench.loading import cache
from feedbench.loading.remote import shards

ASKED = {"batch_size": 8, "workers": 1, "size": 8, "fields": ["index", "padding"], "seed": 0}


@pytest.fixture
def opened(exports, tmp_path):
    def open_(store="hdf5_packed", share=None, folder="cache", **more):
        size = share and int(share * bytes_under(exports()))
        return open_loader(f"file://{exports(store)}", cache_dir=tmp_path / folder, cache_size=size, **ASKED | more)

    return open_


@pytest.fixture
def small_disk(exports, tmp_path, monkeypatch):
    """It has room for one and a half exports."""
    total, usage = 1.5 * bytes_under(exports()), namedtuple("Usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(total - bytes_under(tmp_path / "cache")))
    monkeypatch.setattr(cache, "_SPARE_DISK_BYTES", 0)


def test_unused_shards_of_another_export_make_way_on_a_full_disk(opened, small_disk, tmp_path):
    first = opened("webdataset")
    delivered(first)
    with pytest.raises(UserError, match=f"{tmp_path}/cache.*the cache needs about"):
        opened()
    first.close()
    assert sorted(delivered(opened())) == list(range(COUNT))
    assert shutil.disk_usage(tmp_path).free >= 0


def test_the_shards_of_another_job_do_not_count_and_stay(opened, tmp_path):
    other = opened("webdataset")
    delivered(other)
    before, fetched = bytes_under(tmp_path), other.fetched_bytes
    seen = []
    for batch in opened(share=0.25):
        seen += delivered([batch])
        assert bytes_under(tmp_path) < 1.26 * before
    assert sorted(seen) == sorted(delivered(other)) == list(range(COUNT))
    assert other.fetched_bytes == fetched


@pytest.mark.parametrize("share", [None, 0.25])
def test_the_order_does_not_depend_on_what_a_node_has_cached(opened, small_disk, monkeypatch, share):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    delivered(holder := opened())
    warm = opened(share=share, rank=0, world_size=2)
    monkeypatch.undo()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    cold = opened(share=share, rank=1, world_size=2, folder="other node")
    for _ in range(2):
        assert sorted(delivered(warm) + delivered(cold)) == list(range(COUNT))
    holder.close()


def test_a_cache_without_locks_is_shared_within_the_node(opened, tmp_path, monkeypatch):
    def flock(descriptor, operation, real=fcntl.flock):
        if Path(f"/proc/self/fd/{descriptor}").readlink().is_relative_to(tmp_path / "cache"):
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        real(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert sorted(delivered(opened(share=0.25))) == list(range(COUNT))
    delivered(first := opened())
    assert len(delivered(second := pickle.loads(pickle.dumps(opened())))) == COUNT
    assert second.fetched_bytes < first.fetched_bytes / 20


def test_a_disk_that_fills_in_mid_epoch_is_named(opened, tmp_path, monkeypatch):
    loader = opened()
    monkeypatch.setattr(shards, "open", lambda *_: Path("/dev/full").open("wb"), raising=False)  # noqa: SIM115
    with pytest.raises(UserError, match=rf"^{tmp_path}/cache/\S+: .*\(No space left on device\); set cache_dir"):
        delivered(loader)
    monkeypatch.undo()
    assert len(delivered(opened())) == COUNT
