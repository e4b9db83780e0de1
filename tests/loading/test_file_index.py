"""The index of a folder that is read in place is only ever a help: nothing that happens to it changes a batch."""

import os
import shutil
import signal

import numpy as np
import pytest
import torch
from cached import bytes_under
from PIL import Image

from feedbench import open_loader
from feedbench.loading import file_index
from feedbench.loading.samples import files


def save_noise(file, seed, size=(200, 160)):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(file, quality=90)


@pytest.fixture
def photos(tmp_path):
    for number in range(24):
        save_noise(tmp_path / f"photos/class{number % 2}/{number:02d}.jpg", number)
    return tmp_path / "photos"


@pytest.fixture
def epoch(photos, tmp_path):
    def load(cache="cache", **more):
        asked = {"size": 32, "batch_size": 24, "workers": 1, "seed": 0, "shuffle": False, "pipeline": "train"}
        return torch.cat([images for images, _ in open_loader(photos, cache_dir=tmp_path / cache, **asked | more)])

    return load


@pytest.fixture
def probed(monkeypatch):
    """The names of the files whose headers are read."""
    names, stat_files = [], files.stat_files

    def counting(paths, threads, headers=False):
        names.extend(path.rpartition(b"/")[2].decode() for path in paths if headers)
        return stat_files(paths, threads, headers)

    monkeypatch.setattr(files, "stat_files", counting)
    return names


def slots_of(cache):
    (file,) = cache.rglob("slots")
    return file


def test_opening_reads_no_file_and_the_first_epoch_fills_a_small_index(photos, epoch, probed, tmp_path):
    open_loader(photos, cache_dir=tmp_path / "cache")
    assert (probed, (tmp_path / "cache").exists()) == ([], False)
    first = epoch()
    assert len(probed) == 24
    assert any(slots_of(tmp_path).read_bytes())
    assert bytes_under(tmp_path / "cache") <= 0.04 * bytes_under(photos)
    assert torch.equal(epoch(), first)
    assert len(probed) == 24


def test_ranks_fill_one_index(epoch, probed):
    for rank in range(2):
        epoch(rank=rank, world_size=2)
    epoch()
    assert len(probed) == 24


@pytest.mark.parametrize("removed", [1, 9])
def test_a_file_that_is_added_removed_or_changed_costs_only_its_own_index(photos, epoch, probed, tmp_path, removed):
    epoch()
    known, changed = slots_of(tmp_path).read_bytes(), photos / "class1/23.jpg"
    times = changed.stat()
    for number in range(removed):
        (photos / f"class0/{2 * number:02d}.jpg").unlink()
    save_noise(photos / "class0/new.jpg", 100)
    save_noise(changed, 101, size=(160, 200))
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    probed.clear()
    index = open_loader(photos, cache_dir=tmp_path / "cache").dataset.selection.samples._index
    slots, _ = index.slots(np.array([12 - removed + 1]))
    (at, size), memory = slots[0] - [index._slots.ctypes.data, 0], index._slots
    assert any(memory[at : at + size])
    assert memory[at : at + size].tobytes() in known
    images = epoch()
    assert sorted(probed) == ["23.jpg", "new.jpg"]
    assert slots_of(tmp_path / "cache").stat().st_size < 0.045 * bytes_under(photos)
    assert torch.equal(images, epoch("fresh"))


@pytest.mark.parametrize("name", ["records", "slots", "ledger.json"])
def test_a_damaged_index_changes_no_batch(epoch, tmp_path, name):
    expected, chance = epoch(), np.random.default_rng(0)
    for damage in ("bits", "noise", "cut", "gone"):
        (file,) = (tmp_path / "cache").rglob(name)
        content = np.fromfile(file, np.uint8)
        content[chance.integers(len(content), size=20)] ^= 16
        spoilt = {"bits": content.tobytes(), "noise": chance.bytes(len(content)), "cut": content[:50].tobytes()}
        file.write_bytes(spoilt[damage]) if damage in spoilt else file.unlink()
        assert torch.equal(epoch(), expected)


@pytest.mark.parametrize("moment", ["_take_slots", "_inside", "map_file"])
@pytest.mark.parametrize("calls", [1, 2])
def test_a_rank_that_is_killed_while_it_writes_harms_no_later_run(photos, epoch, probed, moment, calls):
    expected = epoch("other")
    if not (child := os.fork()):
        real, left = getattr(file_index, moment), iter(range(calls - 1))

        def dying(*arguments, **more):
            result = real(*arguments, **more)
            return result if next(left, None) is not None else os.kill(os.getpid(), signal.SIGKILL)

        setattr(file_index, moment, dying)
        try:
            epoch(batch_size=4)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    assert torch.equal(epoch(), expected)
    probed.clear()
    assert torch.equal(epoch(), expected)
    assert not probed


@pytest.mark.parametrize("cause", ["cannot be written", "cache_size", "disk"])
def test_without_room_for_the_index_loading_goes_on_and_one_line_says_so(epoch, tmp_path, caplog, monkeypatch, cause):
    expected, size = epoch("other"), 4000 if cause == "cache_size" else None
    if cause == "cannot be written":
        (tmp_path / "cache").touch()
    elif cause == "disk":
        full = shutil.disk_usage(tmp_path)._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    for _ in range(2):
        assert torch.equal(epoch(cache_size=size), expected)
    (line,) = caplog.messages
    assert cause in line
    assert bytes_under(tmp_path / "cache") <= 4000
