"""Finds damage in an export. A shard's checksum is computed again only after its files were touched or copied."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from feedbench.errors import UserError, one_line
from feedbench.files import replacing
from feedbench.loading.stores import STORES, load_store
from feedbench.loading.stores.dataset import Description, ShardEntry, checksum, read_catalogue
from feedbench.loading.stores.protocol import Shard
from feedbench.measuring.hardware import usable_cores

_CHECKED = ".checked"


def shard_files(folder: Path, store: str, entry: ShardEntry) -> list[Path]:
    """The catalogue comes first."""
    keys = read_catalogue(folder / entry.catalogue, ("key",)) if STORES[store].file_per_sample else {}
    return [folder / entry.catalogue, *load_store(store).files(Shard(folder / entry.path, keys, ()))]


def _stamp(entry: ShardEntry, files: list[Path]) -> tuple[str, int]:
    """A digest that any write changes, since no program can set the change time back; and the shard's size."""
    stats = [file.stat() for file in files]
    facts = repr([entry.sha256, *((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)])
    return hashlib.sha256(facts.encode()).hexdigest(), sum(stat.st_size for stat in stats[1:])


def _remember(folder: Path, entry: ShardEntry, stamp: str) -> None:
    with suppress(OSError), replacing(folder / _CHECKED / entry.name) as partial:  # The export may be read-only.
        partial.write_text(stamp)


def remember_intact(folder: Path, store: str, entry: ShardEntry) -> None:
    _remember(folder, entry, _stamp(entry, shard_files(folder, store, entry))[0])


def _inspect(
    folder: Path, store: str, entry: ShardEntry, checksums: bool | None, trusted: str | None = None
) -> tuple[str, str | None]:
    """The shard's stamp, and its damage."""
    try:
        files = shard_files(folder, store, entry)
        stamp, size = _stamp(entry, files)
    except FileNotFoundError as error:
        return "", f"{error.filename} is missing"
    except Exception as error:  # A damaged archive raises many kinds.
        return "", f"its catalogue cannot be read ({one_line(error)})"
    if size != entry.bytes:
        return stamp, f"it has {size:,} bytes, and should have {entry.bytes:,}"
    known = folder / _CHECKED / entry.name
    if stamp == trusted or checksums is False:
        return stamp, None
    if checksums or not (known.is_file() and known.read_bytes() == stamp.encode()):
        if checksum(files) != entry.sha256:
            return stamp, "its checksum differs"
        _remember(folder, entry, stamp)
    return stamp, None


def damage_of(folder: Path, store: str, entry: ShardEntry) -> str | None:
    """What is wrong with the shard, if anything."""
    return _inspect(folder, store, entry, None)[1]


class Guard(Protocol):
    """Sees to it that only intact shards are read. A method returns True if they must be opened again."""

    @property
    def fetched_bytes(self) -> int: ...

    def check(self, rank: int, world_size: int) -> bool: ...

    def before_read(self, number: int) -> bool: ...


class ShardGuard:
    """Refuses the shards of a split that are damaged, or that become so while a job reads them."""

    fetched_bytes = 0

    def __init__(self, folder: Path, description: Description, split: str, checksums: bool | None) -> None:
        """`checksums` forces or forbids reading a shard at its first check."""
        self._folder, self._store, self._entries = folder, description.store, description.splits[split]
        self._checksums, self._stamps = checksums, dict[int, str]()
        self._divided = STORES[self._store].file_per_sample
        if self._divided and not checksums:
            for entry in self._entries:
                try:
                    read_catalogue(folder / entry.catalogue, ("index",))
                except Exception as error:  # A damaged archive raises many kinds.
                    raise self._refusal(entry, f"its catalogue cannot be read ({one_line(error)})") from None
        else:
            self._check_all(range(len(self._entries)))

    def _refusal(self, entry: ShardEntry, damage: str) -> UserError:
        return UserError(
            f"{self._folder / entry.path}: the shard {entry.name} is damaged: {damage}. Copy the export again, or run "
            "the export target again."
        )

    def check_shard(self, number: int) -> bool:
        """True if its files are intact but were replaced, and so must be opened again."""
        entry, before = self._entries[number], self._stamps.get(number)
        stamp, damage = _inspect(self._folder, self._store, entry, None if before else self._checksums, before)
        if damage:
            raise self._refusal(entry, damage)
        self._stamps[number] = stamp
        return before not in (None, stamp)

    def before_read(self, number: int) -> bool:
        """A Dataset knows no epochs, so it looks at a shard's stamp before each read."""
        return not self._divided and self.check_shard(number)

    def _check_all(self, numbers: Iterable[int]) -> bool:
        with ThreadPoolExecutor(min(8, usable_cores())) as pool:
            return any(list(pool.map(self.check_shard, numbers)))

    def check(self, rank: int, world_size: int) -> bool:
        """As `check_shard`, for all. Where each sample is a file, the ranks divide the shards among them."""
        numbers = range(len(self._entries))
        return self._check_all(numbers[rank::world_size] if self._divided else numbers)
