import mmap
import os
import tempfile
from pathlib import Path

import pytest

from feedbench.measuring.hardware import file_system
from feedbench.measuring.page_cache import evict, read_through, resident_pages
from feedbench.measuring.processes import ForkedProcess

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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("place", [None, "/dev/shm"])
def test_eviction_is_confirmed_for_files_that_the_user_may_only_read(place):
    def as_nobody(files):
        os.setuid(65534)
        read_through(files)
        yield evict(files), resident_pages(files[0])

    with tempfile.TemporaryDirectory(dir=place) as folder:
        files = [Path(folder, str(number)) for number in range(3)]
        on_disk = file_system(Path(folder)) in ("ext4", "xfs", "btrfs")
        if not place and not on_disk:
            pytest.skip("the temporary folder is not on a local disk")
        for file in files:
            file.write_bytes(os.urandom(SIZE))
            file.chmod(0o644)
        Path(folder).chmod(0o755)
        with ForkedProcess(lambda: as_nobody(files), timeout_s=60) as process:
            assert list(process) == [(on_disk, (65, 65))]
        assert [resident_pages(file)[0] for file in files] == [0 if on_disk else 65] * 3


def test_no_files_are_not_called_cold():
    assert not evict([])


def test_without_the_system_call_nothing_is_called_cold(file, monkeypatch):
    monkeypatch.delattr(os, "posix_fadvise", raising=False)
    assert not evict([file])


def test_an_empty_file_has_no_pages(tmp_path):
    (tmp_path / "empty").touch()
    assert resident_pages(tmp_path / "empty") == (0, 0)
    assert read_through([tmp_path / "empty"]) == 0
