"""Fetches shards ahead of the batches that need them, and holds them in the cache while they are read."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from feedbench.errors import UserError
from feedbench.loading.cache import BOOKKEEPING_BYTES, CacheError, Claim
from feedbench.loading.remote.shards import CachedShards
from feedbench.units import format_bytes

_POLL_S = 0.02
# A rank that is ahead waits this long for the others to finish a shard, before it evicts what they will need.
_GRACE_S = 10.0
_PATIENCE_S = 300.0


class _Suspended(threading.local):
    def __init__(self) -> None:
        self.loaders: list[Callable[[], None]] = []


_suspended = _Suspended()


@contextmanager
def giving_way(pause: Callable[[], None]) -> Iterator[None]:
    """While a loader waits for its caller, it frees nothing. So another in its thread may call `pause` for its room."""
    loaders = _suspended.loaders
    loaders.append(pause)
    try:
        yield
    finally:
        loaders.remove(pause)


class Prefetcher:
    def __init__(self, shards: CachedShards, upcoming: Sequence[int], slots: int | None = None) -> None:
        """`upcoming` has the shards in the order of their first use. It claims at most `slots` of them ahead."""
        self._shards, self._upcoming, self._slots = shards, deque(upcoming), slots or len(upcoming)
        self._claim, self._requests = Claim(shards.cache), shards.requests()
        self.held: set[int] = set()
        self._taken: set[int] = set()
        """From `upcoming`, and not yet released."""
        self._fetching, self._arrived, self._failed = set[int](), set[int](), dict[int, Exception]()
        self._changed, self._closed = threading.Condition(), False
        for _ in range(shards.shards_at_once):
            threading.Thread(target=self._fetch_ahead, name="feedbench-ahead", daemon=True).start()

    def _next(self) -> int | None:
        """The next shard, once there is room for it."""
        with self._changed:
            while self._upcoming and not self._closed:
                ((key, size),) = self._shards.sizes([self._upcoming[0]]).items()
                if len(self._taken) >= self._slots:
                    self._changed.wait()
                elif self._claim.want(key, size):
                    self._taken.add(number := self._upcoming.popleft())
                    self._fetching.add(number)
                    return number
                else:
                    self._changed.wait(5 * _POLL_S)
        return None

    def _fetch_ahead(self) -> None:
        with suppress(CacheError):  # The loader's own thread will meet that too, and raise it.
            while (number := self._next()) is not None:
                try:
                    if self._shards.fill(number, self._requests):
                        self._arrived.add(number)
                except Exception as error:  # It is fetched again when it is needed, and the fault may be over by then.
                    self._failed[number] = error
                with self._changed:
                    self._fetching.remove(number)
                    self._changed.notify_all()

    def try_hold(self, numbers: Collection[int]) -> bool:
        """Holds them if they are there already."""
        missing = set(numbers) - self.held
        if missing and missing <= self._arrived and self._claim.hold(self._shards.sizes(missing), self._shards.keys):
            self.held |= {number for number in missing if not self._shards.damage(number)}
        return missing <= self.held

    def let_go(self) -> None:
        """Others may evict what it held, so none of that must be open."""
        self._claim.loosen()
        self.held.clear()

    def hold(self, numbers: Sequence[int]) -> None:
        """Waits until they are there. Meanwhile it may let go of all others, so none must be open."""
        shards, started = self._shards, time.monotonic()
        self._failed.clear()
        if (size := sum(shards.sizes(numbers).values())) + BOOKKEEPING_BYTES * len(numbers) > shards.room_bytes:
            raise UserError(
                f"{shards.split.url}: one batch reads from {len(numbers)} shards, whose {format_bytes(size)} do not "
                "fit in the cache; raise cache_size, or lower batch_size."
            )
        # Two ranks that each held a window while they waited for room would wait for ever.
        while not self._claim.hold(shards.sizes(numbers), shards.keys if time.monotonic() < started + _GRACE_S else ()):
            if time.monotonic() > started + _PATIENCE_S:
                raise UserError(
                    f"{shards.split.url}: other loaders have held all the room in {shards.cache.folder} for "
                    f"{_PATIENCE_S:.0f} s; raise cache_size, or give each loader its own cache_dir."
                )
            self.let_go()
            for pause in _suspended.loaders:
                pause()
            time.sleep(_POLL_S)
        for number in numbers:
            if number not in self.held:
                with self._changed:
                    while number in self._fetching:
                        self._changed.wait()
                if number in self._failed:
                    raise self._failed.pop(number)
                if not shards.fill(number, self._requests):
                    raise UserError(f"{shards.cache.folder} was deleted while it was in use; open the loader again.")
                self.held.add(number)

    def release(self, numbers: Iterable[int]) -> None:
        """They are not needed again."""
        done = set(numbers)
        with self._changed:
            self._claim.release(self._shards.sizes(done))
            self._upcoming = deque(number for number in self._upcoming if number not in done)
            self.held -= done
            self._taken -= done
            self._changed.notify_all()

    def close(self) -> None:
        """Does not wait for the requests that are under way."""
        if self._claim.process == os.getpid():
            self._closed = True
            self._requests.shutdown(wait=False, cancel_futures=True)
            self._claim.close()
            with self._changed:
                self._changed.notify_all()
