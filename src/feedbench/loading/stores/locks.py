"""Locks that a forked worker never inherits in the locked state."""

import os
import threading
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

_LOCKS: WeakValueDictionary[int, Any] = WeakValueDictionary()
_NUMBERS, _FORKING = count(), threading.RLock()
_held: list[Any] = []


def fork_safe_lock() -> Any:
    """A fork waits until no other thread holds it. While holding one, take only those that were made before it."""
    lock = _LOCKS[next(_NUMBERS)] = threading.RLock()
    return lock


def _take_all() -> None:
    _FORKING.acquire()
    for reference in reversed(_LOCKS.valuerefs()):
        if (lock := reference()) is not None:
            lock.acquire()
            _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _FORKING.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)

LIBRARY_LOCK = fork_safe_lock()
"""Held while a shard is opened or closed, and around each call into HDF5, which is not thread-safe across files."""
