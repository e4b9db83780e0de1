"""A folder of entries that the processes of a node share, and whose files together stay within a size.

`ledger.json` lists the entries, least recently used first, and each claim on them. Room is reserved there before a byte
is written. A claim lasts while its file is locked, so that of a killed process lapses by itself.
"""

import fcntl
import json
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.errors import UserError
from feedbench.files import read_json

BOOKKEEPING_BYTES = 1024
"""Counted with each entry, for its lines in the ledger and the record that it was checked."""
CACHE_FOLDER = "feedbench-cache-1"
"""Within `cache_dir`. The number is the version of its format."""
_LOCK = ".lock"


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
        yield os.fstat(descriptor).st_nlink > 0
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would leave the lock with a worker that was forked meanwhile.
        os.close(descriptor)


def default_cache_dir() -> Path:
    """On a cluster, the temporary folder is the node's own, and the home folder is not."""
    folder = Path(tempfile.gettempdir(), f"feedbench-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder} belongs to another user; give cache_dir.")
    return folder


@dataclass
class _Ledger:
    sizes: dict[str, int] = field(default_factory=dict)
    claims: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each claim its entries: True if it is reading one, and False if it will soon."""


@dataclass(frozen=True)
class Cache:
    folder: Path
    """It holds nothing else."""
    size: int | None

    @contextmanager
    def ledger(self) -> Iterator[_Ledger]:
        """Nobody else reads or changes it meanwhile."""
        (self.folder / "claims").mkdir(parents=True, exist_ok=True)
        (self.folder / _LOCK).touch()
        file, partial = self.folder / "ledger.json", self.folder / "ledger.partial"
        with _locked(self.folder / _LOCK):
            try:
                ledger = _Ledger(**read_json(file))
            except (FileNotFoundError, ValueError):
                ledger = _Ledger()
                for unlisted in self.folder.glob(f"*/{_LOCK}"):
                    shutil.rmtree(unlisted.parent, ignore_errors=True)
            for claim in (self.folder / "claims").iterdir():
                with suppress(BlockingIOError), _locked(claim, wait=False):
                    claim.unlink(missing_ok=True)
            ledger.claims = {name: own for name, own in ledger.claims.items() if self.claim_file(name).exists()}
            yield ledger
            partial.write_text(json.dumps(vars(ledger)))
            partial.replace(file)

    def claim_file(self, name: str) -> Path:
        return self.folder / "claims" / name

    def reserved_bytes(self, key: str) -> int | None:
        with self.ledger() as ledger:
            return ledger.sizes[key] - BOOKKEEPING_BYTES if key in ledger.sizes else None

    def make_room(self, ledger: _Ledger, needed: int, spared: Collection[str]) -> bool:
        """Evicts the entries that nobody has claimed, and then the claimed ones that are not spared."""
        excess = 0 if self.size is None else sum(ledger.sizes.values()) + needed - self.size
        if excess <= 0:
            return True
        claimed = {key for own in ledger.claims.values() for key in own}
        # Of those that were fetched ahead, the newest is needed last.
        victims = [key for key in ledger.sizes if key not in claimed and key not in spared]
        victims += [key for key in reversed(ledger.sizes) if key in claimed and key not in spared]
        if sum(ledger.sizes[key] for key in victims) < excess:
            return False
        for key in victims:
            with suppress(BlockingIOError), _locked(self.folder / key / _LOCK, wait=False):
                shutil.rmtree(self.folder / key, ignore_errors=True)
                if (excess := excess - ledger.sizes.pop(key)) <= 0:
                    return True
        return False

    @contextmanager
    def filling(self, key: str) -> Iterator[bool]:
        """Waits until no other thread or process is filling the entry's folder. False if it was evicted."""
        with _locked(self.folder / key / _LOCK) as present:
            yield present


def _end(descriptor: int, file: Path, process: int) -> None:
    if process == os.getpid():
        file.unlink(missing_ok=True)
    os.close(descriptor)


class Claim:
    """Keeps entries from being evicted, until it is closed or dropped."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._name, self.process = cache, uuid.uuid4().hex[:12], os.getpid()
        with cache.ledger():
            descriptor = os.open(cache.claim_file(self._name), os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.close = weakref.finalize(self, _end, descriptor, cache.claim_file(self._name), self.process)

    def _reserve(self, sizes: Mapping[str, int], reading: bool, spared: Collection[str]) -> bool:
        with self._cache.ledger() as ledger:
            firm = {
                key
                for own in ledger.claims.values()
                for key, read in own.items()
                if read or not reading or key in spared
            }
            needed = sum(size + BOOKKEEPING_BYTES for key, size in sizes.items() if key not in ledger.sizes)
            if not self.close.alive or (needed and not self._cache.make_room(ledger, needed, firm | sizes.keys())):
                return False
            own = ledger.claims.setdefault(self._name, {})
            for key, size in sizes.items():
                ledger.sizes[key] = ledger.sizes.pop(key, size + BOOKKEEPING_BYTES)
                own[key] = reading or own.get(key, False)
                (self._cache.folder / key).mkdir(exist_ok=True)
                (self._cache.folder / key / _LOCK).touch()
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
