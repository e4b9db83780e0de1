import errno
import fcntl
import tempfile
from pathlib import Path

import pytest

from feedbench.files import locked


@pytest.fixture(params=["flock", "no flock"])
def folder(request, tmp_path, monkeypatch):
    """Lustre, mounted without `flock`, answers ENOSYS."""
    shared, real = tmp_path / "shared", fcntl.flock
    shared.mkdir()

    def flock(descriptor, operation):
        if Path(f"/proc/self/fd/{descriptor}").readlink().parent == shared:
            raise OSError(errno.ENOSYS, "Function not implemented")
        real(descriptor, operation)

    if request.param == "no flock":
        monkeypatch.setattr(fcntl, "flock", flock)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return shared


def test_a_lock_has_one_holder_at_a_time(folder):
    with locked(folder / "a"):
        with pytest.raises(BlockingIOError), locked(folder / "a", wait=False):
            pass
        with locked(folder / "b", wait=False):
            pass
    with locked(folder / "a", wait=False):
        pass
