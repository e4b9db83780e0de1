"""A folder of entries that the processes of a node share: the shards of exports at a URL, and the indexes of folders.

`ledger.json` lists the entries, least recently used first, and each claim on them. Room is reserved there before a byte
is written. A claim lasts while its file is locked, so that of a killed process lapses by itself.
"""

import fcntl
import json
import numbers
import os
import shutil
import socket
import uuid
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.digests import digest, readable
from feedbench.errors import UserError
from feedbench.files import private_temporary_folder, read_json, require_free_space
from feedbench.units import parse_bytes

BOOKKEEPING_BYTES = 1024
"""Counted with each entry, for its lines in the ledger and the record that it was checked."""
CACHE_FOLDER = "feedbench-cache-1"
"""Within `cache_dir`. The number is the version of its format."""
_LOCK, _CLAIMS = ".lock", "claims"
# Unused entries go before the disk is quite full, since the checkpoints may be written to it too.
_SPARE_DISK_BYTES = 2**30
# An entry that can do without more room leaves this much of the disk.
_LAST_DISK_BYTES = 2**27


class CacheError(UserError):
    """The cache's folder cannot be used."""


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError(
            f"{folder}: the cache cannot be written ({error.strerror or error}); set cache_dir to a folder with room "
            "that you may write to."
        ) from None


@contextmanager
def _locked(file: Path, wait: bool = True) -> Iterator[bool]:
    """False if the file is gone. Without `wait`, raises BlockingIOError while another has the lock."""
    try:
        descriptor = os.open(file, os.O_RDWR)
    except FileNotFoundError:
        yield False
        return
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield os.fstat(descriptor).st_nlink > 0
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would leave the lock with a worker forked meanwhile.
    finally:
        os.close(descriptor)


def _has_locks(folder: Path) -> bool:
    """Lustre has none unless it is mounted with them, nor has NFS without its lock daemon."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _LOCK).touch()
    try:
        with suppress(BlockingIOError), _locked(folder / _LOCK, wait=False):
            pass
    except PermissionError:
        raise
    except OSError:
        return False
    return True


@dataclass
class Ledger:
    sizes: dict[str, int] = field(default_factory=dict)
    claims: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each claim its entries: True if it is reading one, and False if it will soon."""

    @property
    def claimed(self) -> set[str]:
        return {key for own in self.claims.values() for key in own}


@dataclass(frozen=True)
class Cache:
    folder: Path
    """It holds nothing else."""
    locks: Path
    """The same folder, unless its file system has no locks."""
    size: int | None
    """It bounds this job's entries together with those that nobody uses."""
    job: str
    """The ranks of a job have the same."""

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """Nobody else reads or changes it meanwhile."""
        file, partial, claims = self.folder / "ledger.json", self.folder / "ledger.partial", self.locks / _CLAIMS
        with _writing(self.folder):
            for folder in (self.folder, claims):
                folder.mkdir(parents=True, exist_ok=True)
            (self.locks / _LOCK).touch()
            with _locked(self.locks / _LOCK):
                try:
                    ledger = Ledger(**read_json(file))
                except (FileNotFoundError, ValueError, TypeError):
                    ledger = Ledger()
                    for unlisted in set(self.folder.glob("*/")) - {claims}:
                        shutil.rmtree(unlisted, ignore_errors=True)
                for claim in claims.iterdir():
                    with suppress(BlockingIOError), _locked(claim, wait=False):
                        claim.unlink(missing_ok=True)
                ledger.claims = {name: own for name, own in ledger.claims.items() if (claims / name).exists()}
                try:
                    yield ledger
                finally:
                    partial.write_text(json.dumps(vars(ledger)))
                    partial.replace(file)

    def reserved_bytes(self, key: str) -> int | None:
        with self.ledger() as ledger:
            return ledger.sizes[key] - BOOKKEEPING_BYTES if key in ledger.sizes else None

    @property
    def claim_marks(self) -> tuple[str, str]:
        """The start and the end of a claim's name. With either it is this job's: by its dataset, or by its process."""
        return f"{self.size}-{self.job}-", f"-{self.size}-{os.getpid()}"

    def _counted(self, ledger: Ledger) -> dict[str, int]:
        start, end = self.claim_marks
        own = (keys for name, keys in ledger.claims.items() if name.startswith(start) or name.endswith(end))
        others = ledger.claimed.difference(*own)
        return {key: size for key, size in ledger.sizes.items() if key not in others}

    def evict(self, ledger: Ledger, key: str) -> int:
        """The bytes that it frees. An entry stays while it is being filled."""
        with suppress(BlockingIOError), _locked(self.locks / key / _LOCK, wait=False):
            for parent in (self.folder, self.locks):
                shutil.rmtree(parent / key, ignore_errors=True)
            return ledger.sizes.pop(key)
        return 0

    def make_room(self, ledger: Ledger, needed: int, spared: Collection[str]) -> bool:
        """Evicts the entries that nobody has claimed, and then this job's that are not spared."""
        if self.size is None:
            return True
        counted, claimed = self._counted(ledger), ledger.claimed
        excess = sum(counted.values()) + needed - self.size
        # Of those that were fetched ahead, the newest is needed last.
        victims = [key for key in counted if key not in claimed and key not in spared]
        victims += [key for key in reversed(counted) if key in claimed and key not in spared]
        for key in victims if sum(counted[key] for key in victims) >= excess else ():
            if excess > 0:
                excess -= self.evict(ledger, key)
        return excess <= 0

    def resize(self, ledger: Ledger, key: str, size: int) -> bool:
        """Gives an entry another size, if the cache and the disk have room once unused entries are evicted."""
        growth = size + BOOKKEEPING_BYTES - ledger.sizes.get(key, 0)
        if growth > 0:
            if not self.make_room(ledger, growth, ledger.claimed | {key}):
                return False
            for other in [other for other in ledger.sizes if other not in ledger.claimed | {key}]:
                if shutil.disk_usage(self.folder).free >= growth + _SPARE_DISK_BYTES:
                    break
                self.evict(ledger, other)
            if shutil.disk_usage(self.folder).free < growth + _LAST_DISK_BYTES:
                return False
        ledger.sizes[key] = size + BOOKKEEPING_BYTES
        return True

    def clear_disk(self, sizes: Mapping[str, int], spared: Collection[str] = ()) -> None:
        """Evicts unused entries until the disk has room for as many of these as the cache will hold, or refuses."""
        with self.ledger() as ledger:
            missing = sum(size + BOOKKEEPING_BYTES for key, size in sizes.items() if key not in ledger.sizes)
            room = float("inf") if self.size is None else self.size - sum(self._counted(ledger).values())
            kept = ledger.claimed.union(sizes, spared)
            for key in [key for key in ledger.sizes if key not in kept and missing]:
                if shutil.disk_usage(self.folder).free < min(missing, room) + _SPARE_DISK_BYTES:
                    room += self.evict(ledger, key)
        try:
            require_free_space(self.folder, min(missing, room), "unless you lower cache_size, the cache")
        except UserError as error:
            raise CacheError(str(error)) from None

    @contextmanager
    def filling(self, key: str) -> Iterator[bool]:
        """Waits until no other thread or process is filling the entry's folder. False if it was evicted."""
        with _writing(self.folder), _locked(self.locks / key / _LOCK) as present:
            yield present


class CachePlace:
    """The arguments `cache_dir` and `cache_size`. Nothing is written until it is opened."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, size: int | str | None = None) -> None:
        if isinstance(size, str | float):
            size = parse_bytes(str(size))
        if size is not None and (not isinstance(size, numbers.Integral) or size <= 1):
            raise ValueError(f'cache_size must be a number of bytes, or text such as "200GB", not {size!r}')
        self._size = None if size is None else int(size)
        self._folder = None if folder is None else Path(folder).expanduser().resolve()

    def open(self, dataset: str) -> Cache:
        with _writing(self._folder or Path(os.environ.get("TMPDIR", "/tmp"))):
            folder = locks = (self._folder or private_temporary_folder()) / CACHE_FOLDER
            if not _has_locks(folder):
                # The locks then lie on this node, so no other node may share the entries.
                folder = folder.with_name(f"{CACHE_FOLDER}-{readable(socket.gethostname())}")
                locks = private_temporary_folder() / f"locks-{digest(folder)}"
                if not _has_locks(locks):
                    raise CacheError(f"{locks.parent}: this file system has no locks; set TMPDIR to a local disk.")
        return Cache(folder, locks, self._size, digest([dataset, os.environ.get("SLURM_JOB_ID")], 8))


def _end(descriptor: int, file: Path, process: int) -> None:
    if process == os.getpid():
        file.unlink(missing_ok=True)
    os.close(descriptor)


class Claim:
    """Keeps entries from being evicted, until it is closed or dropped."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._name, self.process = cache, uuid.uuid4().hex[:12].join(cache.claim_marks), os.getpid()
        file = cache.locks / _CLAIMS / self._name
        with cache.ledger():
            descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.close = weakref.finalize(self, _end, descriptor, file, self.process)

    def _reserve(self, sizes: Mapping[str, int], reading: bool, spared: Collection[str]) -> bool:
        cache = self._cache
        with cache.ledger() as ledger:
            firm = {
                key
                for own in ledger.claims.values()
                for key, read in own.items()
                if read or not reading or key in spared
            }
            needed = sum(size + BOOKKEEPING_BYTES for key, size in sizes.items() if key not in ledger.sizes)
            if not self.close.alive or (needed and not cache.make_room(ledger, needed, firm | sizes.keys())):
                return False
            own = ledger.claims.setdefault(self._name, {})
            for key, size in sizes.items():
                ledger.sizes[key] = ledger.sizes.pop(key, size + BOOKKEEPING_BYTES)
                own[key] = reading or own.get(key, False)
                for parent in (cache.folder, cache.locks):
                    (parent / key).mkdir(exist_ok=True)
                (cache.locks / key / _LOCK).touch()
            return True

    def want(self, key: str, size: int) -> bool:
        """Reserves room for an entry that will be read soon, if nobody has claimed that room."""
        return self._reserve({key: size}, False, ())

    def hold(self, sizes: Mapping[str, int], spared: Collection[str] = ()) -> bool:
        """Reserves all of these for reading, or none. It may evict what others only want, except for `spared`."""
        return self._reserve(sizes, True, spared)

    def loosen(self) -> None:
        """What it holds, it now only wants."""
        with self._cache.ledger() as ledger:
            ledger.claims[self._name] = dict.fromkeys(ledger.claims.get(self._name, {}), False)

    def release(self, keys: Iterable[str]) -> None:
        with self._cache.ledger() as ledger:
            for key in keys:
                ledger.claims.get(self._name, {}).pop(key, None)
