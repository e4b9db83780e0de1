"""LMDB, as one file: the keys `image-000000000` and `label-000000000` for each position, and `num-samples`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import lmdb
import numpy as np

from feedbench.loading.stores.locks import fork_safe_lock
from feedbench.loading.stores.mapping import FAULTS
from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard, as_array

_COMMIT_BYTES, _LARGE_VALUE_BYTES = 2**26, 2**16


class _Database:
    """Open until its last user is dropped."""

    def __init__(self, path: Path, readahead: bool) -> None:
        self._file, self._lock = bytes(path), fork_safe_lock()
        self._opened_as = self._state()
        environment = lmdb.open(str(path), subdir=False, readonly=True, lock=False, readahead=readahead)
        self._transaction = environment.begin(buffers=True)

    def _state(self) -> tuple[int, ...]:
        stat = os.stat(self._file)  # noqa: PTH116 (a Path per sample is slow)
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, FAULTS.value

    def get(self, key: bytes) -> np.ndarray:
        """A copy, since a view would keep the file open."""
        with self._lock:
            if self._state() != self._opened_as:  # LMDB trusts its pages, and would follow those of another tree.
                raise OSError("the file has changed since it was opened")
            value = self._transaction.get(key)
        if value is None:
            raise KeyError(key.decode())
        return as_array(value).copy()


# LMDB refuses to open a file twice in one process, so two loaders share it.
_OPEN: WeakValueDictionary[Path, _Database] = WeakValueDictionary()


def _database(shard: Shard) -> _Database:
    # LMDB's documentation advises against read-ahead for a database larger than memory. But without it each page is
    # a read of its own, and a large value wastes little of what is read ahead.
    large = shard.path.stat().st_size > _LARGE_VALUE_BYTES * len(shard)
    path, readahead = shard.path.resolve(), large or not shard.options.get("uncached")
    return _OPEN.get(path) or _OPEN.setdefault(path, _Database(path, readahead))


class LmdbStore(RandomAccessStore):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        room = 2 * int(shard.catalogue["nbytes"].sum()) + 16384 * len(shard) + 2**24
        shard.path.unlink(missing_ok=True)
        with lmdb.open(str(shard.path), subdir=False, map_size=room, lock=False, sync=False) as environment:
            transaction, held = environment.begin(write=True), 0
            for position, content in enumerate(contents):
                transaction.put(b"image-%09d" % position, content, append=True)
                held += len(content)
                if held > _COMMIT_BYTES:
                    transaction.commit()
                    transaction, held = environment.begin(write=True), 0
            for position, label in enumerate(shard.catalogue["class_id"].tolist()):
                transaction.put(b"label-%09d" % position, b"%d" % label, append=True)
            transaction.put(b"num-samples", b"%d" % len(shard), append=True)
            transaction.commit()

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        database = _database(shard)

        def read(position: int) -> np.ndarray:
            return database.get(b"image-%09d" % position)

        yield read

    def labels(self, shard: Shard) -> list[int]:
        database = _database(shard)
        return [int(bytes(database.get(b"label-%09d" % position))) for position in range(len(shard))]


STORE = LmdbStore()
