"""Writing files so that nobody ever reads half of one, and locks for those who write the same ones."""

import errno
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedbench.errors import UserError
from feedbench.units import format_bytes

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def _flock(path: Path, operation: int) -> int:
    """The descriptor that holds the lock."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, operation)
            if os.fstat(descriptor).st_nlink:  # Else its last holder has deleted the file.
                return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def private_temporary_folder() -> Path:
    """On a cluster, the temporary folder is the node's own, and the home folder is not."""
    folder = Path(tempfile.gettempdir(), f"feedbench-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder} belongs to another user; set TMPDIR to a folder of your own.")
    return folder


@contextmanager
def locked(path: Path, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Holds the lock of this name against other threads and processes. The kernel frees it if its holder dies.

    Without `wait`, a lock that is taken raises BlockingIOError. Many may hold it as `shared`. The file is made if need
    be, and a sole holder may delete it. Some network file systems have no `flock`. A file in the temporary folder then
    stands in, so the lock holds among this user's processes on this machine.
    """
    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    try:
        descriptor = _flock(path, operation)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
        descriptor = _flock(private_temporary_folder() / f".lock-{name}", operation)
    holder = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == holder:  # Closing alone would leave the lock with a worker that was forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes only if the content differs, so that the modification time says when it last changed."""
    text = json.dumps(value, indent=1, default=_plain) + "\n"
    if path.exists() and path.read_bytes() == text.encode():
        return
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(path: Path) -> list[Path]:
    """The file itself, or every file below a folder, in a fixed order."""
    return [path] if path.is_file() else sorted(each for each in path.rglob("*") if each.is_file())


def nearest_existing(path: Path) -> Path:
    path = path.absolute()
    return next(each for each in (path, *path.parents) if each.exists())


def _cure(key: str | None) -> str:
    return f"free some space, or {f'set {key} to' if key else 'work with -d DIR on'} a larger disk"


def disk_full(folder: Path, key: str | None = None) -> UserError:
    return UserError(f"{folder.absolute()}: the disk is full, or your quota; {_cure(key)}. Then run this again.")


@contextmanager
def writing_into(folder: Path, key: str | None = None) -> Iterator[None]:
    """Explains a full disk, whose error seldom names a file. `key` is the config key that chooses the folder."""
    try:
        yield
    except Exception as error:
        # HDF5, LMDB and Arrow raise their own errors, with the system's words in them.
        if not any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            raise
        folder, named = folder.absolute(), getattr(error, "filename2", None) or getattr(error, "filename", None)
        if isinstance(named, str | Path) and not (file := Path(named).absolute()).is_relative_to(folder):
            raise UserError(f"{file.parent}: the disk is full, or your quota; free some space there.") from error
        raise disk_full(folder, key) from error


def require_free_space(folder: Path, needed_bytes: float, purpose: str, key: str = "cache_dir") -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if free < needed_bytes:
        raise UserError(
            f"{folder}: {purpose} needs about {format_bytes(needed_bytes)}, and {format_bytes(free)} is free; "
            f"{_cure(key)}."
        )
