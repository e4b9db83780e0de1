import mmap
import os

import pytest

from feedbench.measuring.hardware import file_system
from feedbench.measuring.page_cache import evict, read_through, resident_pages

SIZE = 64 * mmap.PAGESIZE + 1


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(SIZE))
    return tmp_path / "data"


def test_a_file_just_written_is_evicted_and_warmed_again(file):
    if file_system(file) not in ("ext4", "xfs", "btrfs"):
        pytest.skip("the temporary folder is not on a local disk")
    assert resident_pages(file) == (65, 65)
    assert evict([file])
    assert resident_pages(file) == (0, 65)
    assert read_through([file, file]) == 2 * SIZE
    assert resident_pages(file) == (65, 65)


def test_a_mapped_file_is_not_called_cold(file):
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        mapped.read()
        assert not evict([file])


def test_without_the_system_call_nothing_is_called_cold(file, monkeypatch):
    monkeypatch.delattr(os, "posix_fadvise", raising=False)
    assert not evict([file])


def test_an_empty_file_has_no_pages(tmp_path):
    (tmp_path / "empty").touch()
    assert resident_pages(tmp_path / "empty") == (0, 0)
    assert read_through([tmp_path / "empty"]) == 0
