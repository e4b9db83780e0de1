"""A source's objects at a URL. A prefix is listed once, and every read is checked against that listing."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Protocol, TypeVar

from feedbench.buckets import DeniedError, MissingObjectError, ObjectInfo, Url

AT_ONCE = 32
LARGEST_RANGE = 2**23
_SMALLEST_RANGE, _AHEAD_BYTES, _REMEMBERED_BYTES = 2**16, 2**28, 2**28


class _Known:
    """What this process has learnt of the source."""

    def __init__(self) -> None:
        self.listings: dict[Url, dict[str, ObjectInfo]] = {}
        self.infos: dict[Url, ObjectInfo | None] = {}
        self.prefixes: set[Url] = set()
        """Above an object. A web server may answer there too."""
        self.ranges: dict[tuple[Url, int, int], bytes] = {}
        self.range_bytes = 0


_known = _Known()


def forget() -> None:
    global _known
    _known = _Known()


def _listing_above(url: Url) -> tuple[dict[str, ObjectInfo], str] | None:
    for prefix, listing in list(_known.listings.items()):
        if url.is_relative_to(prefix):
            return listing, url.url[len(prefix.url) + 1 :]
    return None


def objects(prefix: Url) -> dict[str, ObjectInfo]:
    if not (above := _listing_above(prefix)):
        return _known.listings.setdefault(prefix, prefix.objects())
    listing, start = above[0], f"{above[1]}/"
    return (
        {name[len(start) :]: each for name, each in listing.items() if name.startswith(start)} if above[1] else listing
    )


def info(url: Url) -> ObjectInfo | None:
    if (above := _listing_above(url)) and above[1]:
        return above[0].get(above[1])
    if url not in _known.infos:
        _known.infos[url] = None if url in _known.prefixes else _asked(url)
    return _known.infos[url]


def _asked(url: Url) -> ObjectInfo | None:
    try:
        found = url.info()
    except DeniedError:  # Whoever may not list is not told that an object is missing.
        return None
    _known.prefixes.update(url.parents if found else ())
    return found


def existing(url: Url) -> ObjectInfo:
    if not (found := info(url) or url.info()):
        raise MissingObjectError(f"{url}: no such object; check the URL.")
    return found


def is_pattern(url: Url) -> bool:
    return any(mark in url.url for mark in "*{")


def matching(pattern: Url) -> list[Url]:
    if not is_pattern(pattern):
        return [pattern]
    top = next((each for each in pattern.parents if not is_pattern(each)), pattern)
    wanted = "/" + pattern.url[len(top.url) + 1 :]
    return [top / name for name in objects(top) if PurePosixPath(f"/{name}").match(wanted)] or [pattern]


def at_path(bucket: Url, path: str) -> Url:
    """For a path such as /bucket/key."""
    return replace(bucket, url=f"{bucket.scheme}:/{path}")


def remember(url: Url, start: int, content: bytes) -> None:
    """Keeps a small part that passed by, such as a label in a tar, so that it needs no request of its own."""
    if _known.range_bytes < _REMEMBERED_BYTES:
        _known.ranges[url, start, len(content)] = content
        _known.range_bytes += len(content) + 300


def read_range(url: Url, start: int, size: int, stamp: int | None) -> bytes:
    if stamp is None:
        if (content := _known.ranges.get((url, start, size))) is not None:
            return content
        stamp, size = existing(url).stamp, max(0, min(size, existing(url).size - start))
    return url.read(start, size, stamp)


class ObjectFile(io.RawIOBase):
    """Reads by range. The ranges grow while the reads follow one another, and are small after a jump."""

    def __init__(self, url: Url, stamp: int | None, first_range: int = 0) -> None:
        self._url, self._size = url, existing(url).size
        self._stamp = existing(url).stamp if stamp is None else stamp
        self._least = first_range or _SMALLEST_RANGE
        self._position, self._start, self._held = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("a seek before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        end = self._size if size is None or size < 0 else min(self._size, self._position + size)
        if end <= self._position:
            return b""
        held_end = self._start + len(self._held)
        if self._position < self._start or end > held_end:
            follows = self._start <= self._position <= held_end + len(self._held)
            kept = self._held[self._position - self._start :] if follows else b""
            ahead = max(self._least, min(2 * len(self._held), LARGEST_RANGE) * follows)
            first = self._position + len(kept)
            length = min(max(end - first, ahead), self._size - first)
            self._start, self._held = self._position, kept + self._url.read(first, length, self._stamp)
        content = self._held[self._position - self._start : end - self._start]
        self._position += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


E = TypeVar("E", bound=_Sized)
T = TypeVar("T")


@contextmanager
def fetching_ahead(read: Callable[[E], T], entries: Iterable[E]) -> Iterator[Callable[[E], T]]:
    """`read`, with the next of the entries already on their way."""
    waiting, lock, pool = iter(entries), threading.Lock(), ThreadPoolExecutor(AT_ONCE)
    started: dict[E, Future[T]] = {}

    def fetched(entry: E) -> T:
        with lock:
            while len(started) < 2 * AT_ONCE and sum(each.size for each in started) < _AHEAD_BYTES:
                if (following := next(waiting, None)) is None:
                    break
                started[following] = pool.submit(read, following)
            future = started.pop(entry, None)
        return future.result() if future else read(entry)

    try:
        yield fetched
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
