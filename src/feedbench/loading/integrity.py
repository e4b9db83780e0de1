"""Finds damage in an export. A shard's checksum is computed again only after its files were touched or copied."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.files import replacing
from feedbench.loading.pixels.kernel.truncation import survive_truncation
from feedbench.loading.stamps import stat_files
from feedbench.loading.stores import STORES, load_store
from feedbench.loading.stores.columns import columns_file, read_columns
from feedbench.loading.stores.dataset import Description, ShardEntry, checksum, read_catalogue
from feedbench.loading.stores.mapping import FAULTS
from feedbench.loading.stores.protocol import Shard
from feedbench.measuring.hardware import usable_cores

_CHECKED = ".checked"
# A file system's clock moves in steps of up to this.
_TICK_NS = 10**7


class _Stamp(NamedTuple):
    digest: str = ""
    """Any write changes it, since no program can set the change time back."""
    size: int = 0
    newest_ns: int = 0


def shard_files(folder: Path, store: str, entry: ShardEntry) -> list[Path]:
    """The catalogue comes first."""
    keys = read_catalogue(folder / entry.catalogue, ("key",)) if STORES[store].file_per_sample else {}
    return [folder / entry.catalogue, *load_store(store).files(Shard(folder / entry.path, keys, ()))]


def _stamp(entry: ShardEntry, files: list[Path]) -> _Stamp:
    stats = [file.stat() for file in files]
    facts = repr([entry.sha256, *((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)])
    size, newest_ns = sum(stat.st_size for stat in stats[1:]), max(stat.st_ctime_ns for stat in stats)
    return _Stamp(hashlib.sha256(facts.encode()).hexdigest(), size, newest_ns)


def _remember(folder: Path, entry: ShardEntry, stamp: str) -> None:
    with suppress(OSError), replacing(folder / _CHECKED / entry.name) as partial:  # The export may be read-only.
        partial.write_text(stamp)


def remember_intact(folder: Path, store: str, entry: ShardEntry) -> None:
    _remember(folder, entry, _stamp(entry, shard_files(folder, store, entry)).digest)


def _inspect(
    folder: Path, store: str, entry: ShardEntry, checksums: bool | None, trusted: str | None = None
) -> tuple[_Stamp, str | None]:
    """The shard's stamp, and its damage."""
    try:
        files = shard_files(folder, store, entry)
        stamp = _stamp(entry, files)
    except FileNotFoundError as error:
        return _Stamp(), f"{error.filename} is missing"
    except Exception as error:  # A damaged archive raises many kinds.
        return _Stamp(), f"its catalogue cannot be read ({one_line(error)})"
    if stamp.size != entry.bytes:
        return stamp, f"it has {stamp.size:,} bytes, and should have {entry.bytes:,}"
    known = folder / _CHECKED / entry.name
    if stamp.digest == trusted or checksums is False:
        return stamp, None
    if checksums or not (known.is_file() and known.read_bytes() == stamp.digest.encode()):
        if checksum(files) != entry.sha256:
            return stamp, "its checksum differs"
        _remember(folder, entry, stamp.digest)
    return stamp, None


def damage_of(folder: Path, store: str, entry: ShardEntry) -> str | None:
    """What is wrong with the shard, if anything."""
    return _inspect(folder, store, entry, None)[1]


def _stamps(files: Sequence[bytes]) -> list[tuple[int, ...]]:
    """Of each, the time of its last change, its size and its inode; or zeros if it is gone."""
    return list(stat_files(files)[["changed_ns", "size", "inode"]].tolist())


class ShardGuard:
    """Refuses the shards of a split that are damaged, or that become so while a job reads them.

    A method returns True if files are intact but were replaced, and so must be opened and read again.
    """

    def __init__(self, folder: Path, description: Description, split: str, checksums: bool | None) -> None:
        """`checksums` forces or forbids reading a shard at its first check."""
        self._folder, self._store, self._entries = folder, description.store, description.splits[split]
        self._checksums, self._verified = checksums, dict[int, str]()
        self._divided = STORES[self._store].file_per_sample
        self._split, self._columns = split, read_columns(folder)
        self._fields = [bytes(columns_file(folder, split))] if self._columns else []
        self._watched = [self._files_to_watch(entry) for entry in self._entries]
        everything = [*self._fields, *chain(*self._watched)]
        self._known, self._faults = dict(zip(everything, _stamps(everything), strict=True)), FAULTS.value
        self._newest_ns = np.full(len(self._entries), time.time_ns() - _TICK_NS)
        """Where each sample is a file, one that changed after this has not been checked."""
        self._real_paths = {os.path.realpath(file) for file in everything}
        self.take_signal()
        if self._divided and not checksums:
            for entry in self._entries:
                try:
                    read_catalogue(folder / entry.catalogue, ("index",))
                except Exception as error:  # A damaged archive raises many kinds.
                    raise self._refusal(entry, f"its catalogue cannot be read ({one_line(error)})") from None
        else:
            self._check_all(range(len(self._entries)))

    def _files_to_watch(self, entry: ShardEntry) -> list[bytes]:
        """Without the files of a store that has one for each sample."""
        files = [] if self._divided else shard_files(self._folder, self._store, entry)
        return list(map(bytes, {self._folder / entry.catalogue, self._folder / entry.path, *files}))

    def _refusal(self, entry: ShardEntry, damage: str) -> UserError:
        return UserError(
            f"{self._folder / entry.path}: the shard {entry.name} is damaged: {damage}. Copy the export again, or run "
            "the export target again."
        )

    def _check_shard(self, number: int, touched: bool = False) -> bool:
        entry, before, watched = self._entries[number], self._verified.get(number), self._watched[number]
        known = dict(zip(watched, _stamps(watched), strict=True))
        checksums = None if before or touched else self._checksums
        stamp, damage = _inspect(self._folder, self._store, entry, checksums, before)
        if damage:
            raise self._refusal(entry, damage)
        self._verified[number], self._newest_ns[number] = stamp.digest, stamp.newest_ns
        self._known |= known
        return before not in (None, stamp.digest)

    def _check_all(self, numbers: Iterable[int], touched: bool = False) -> bool:
        with ThreadPoolExecutor(min(8, usable_cores())) as pool:
            return any(list(pool.map(self._check_shard, numbers, repeat(touched))))

    def take_signal(self) -> None:
        """From whichever library has set its own handler, as torch does in each worker."""
        survive_truncation(self._real_paths, FAULTS)

    def check(self, rank: int, world_size: int) -> bool:
        """Before an epoch. Where each sample is a file, the ranks divide the shards among them."""
        self.take_signal()
        numbers = range(len(self._entries))
        return self._check_all(numbers[rank::world_size] if self._divided else numbers)

    def changed(self, numbers: np.ndarray, sample_files: Callable[[], Sequence[bytes]]) -> bool:
        """After samples were read from these shards. `sample_files` names them, where each is a file."""
        faults, own = FAULTS.value, set(numbers.tolist())
        files = [*self._fields, *(file for number in own for file in self._watched[number])]
        found = dict(zip(files, _stamps(files), strict=True))
        if faults != self._faults or not found.items() <= self._known.items():
            fields = {file: found[file] for file in self._fields}
            if self._columns and not fields.items() <= self._known.items():
                self._columns.arrays(self._folder, self._split)
            # All at once, since a copy goes on to the other shards, and each would cost another start.
            self._check_all(self._touched(), touched=True)
            self._known, self._faults = self._known | fields, faults
            return True
        if not self._divided:
            return False
        times = stat_files(sample_files())["changed_ns"]
        touched = set(numbers[(times > self._newest_ns[numbers]) | (times == 0)].tolist())
        if touched:
            self._check_all(touched, touched=True)
        return bool(touched)

    def _touched(self) -> list[int]:
        return [
            number
            for number, files in enumerate(self._watched)
            if _stamps(files) != [self._known[file] for file in files]
        ]
