"""Finds damage in an export. A shard's checksum is computed again only after its files were touched or copied."""

import hashlib
from contextlib import suppress
from pathlib import Path

from feedbench.errors import one_line
from feedbench.files import replacing
from feedbench.loading.stores import load_store
from feedbench.loading.stores.dataset import ShardEntry, checksum, read_catalogue
from feedbench.loading.stores.protocol import Shard

_CHECKED = ".checked"


def _files(folder: Path, store: str, entry: ShardEntry) -> list[Path]:
    catalogue = read_catalogue(folder / entry.catalogue, ("key",))
    return [folder / entry.catalogue, *load_store(store).files(Shard(folder / entry.path, catalogue, ()))]


def _stamp(entry: ShardEntry, files: list[Path]) -> tuple[str, int]:
    """A digest that any write changes, since no program can set the change time back; and the shard's size."""
    stats = [file.stat() for file in files]
    facts = repr([entry.sha256, *((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)])
    return hashlib.sha256(facts.encode()).hexdigest(), sum(stat.st_size for stat in stats[1:])


def _remember(folder: Path, entry: ShardEntry, stamp: str) -> None:
    with suppress(OSError), replacing(folder / _CHECKED / entry.name) as partial:  # The export may be read-only.
        partial.write_text(stamp)


def remember_intact(folder: Path, store: str, entry: ShardEntry) -> None:
    _remember(folder, entry, _stamp(entry, _files(folder, store, entry))[0])


def damage_of(folder: Path, store: str, entry: ShardEntry, checksums: bool | None = None) -> str | None:
    """What is wrong with the shard, if anything. `checksums` forces or forbids reading it."""
    try:
        files = _files(folder, store, entry)
        stamp, size = _stamp(entry, files)
    except FileNotFoundError as error:
        return f"{error.filename} is missing"
    except Exception as error:  # A damaged archive raises many kinds.
        return f"its catalogue cannot be read ({one_line(error)})"
    if size != entry.bytes:
        return f"it has {size:,} bytes, and should have {entry.bytes:,}"
    known = folder / _CHECKED / entry.name
    if checksums is False or (checksums is None and known.is_file() and known.read_bytes() == stamp.encode()):
        return None
    if checksum(files) != entry.sha256:
        return "its checksum differs"
    _remember(folder, entry, stamp)
    return None
