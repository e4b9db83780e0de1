"""Objects at a URL, through fsspec. Every fault becomes a BucketError of one line, and no request waits for ever."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from feedbench.buckets.clients import Client, ObjectInfo, client_of
from feedbench.buckets.faults import (
    BucketError,
    ChangedObjectError,
    DeniedError,
    MissingBucketError,
    MissingObjectError,
    changed,
    explained,
    retried,
)
from feedbench.errors import UserError
from feedbench.urls import is_url

__all__ = [
    "BucketError",
    "ChangedObjectError",
    "DeniedError",
    "Location",
    "MissingBucketError",
    "MissingObjectError",
    "ObjectInfo",
    "Url",
    "locate",
]
T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Url:
    """An object or a prefix. It can be pickled, and used from threads and after a fork."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """fsspec's `storage_options`."""

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, below: str) -> "Url":
        return replace(self, url=f"{self.url.rstrip('/')}/{below}") if below else self

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0]

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.url.partition("://")[2]).parts

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> "Url":
        """A bucket is its own parent."""
        return replace(self, url=self.url.rstrip("/").rpartition("/")[0]) if len(self.parts) > 1 else self

    @property
    def parents(self) -> list["Url"]:
        return [] if self.parent == self else [self.parent, *self.parent.parents]

    def is_relative_to(self, other: object) -> bool:
        return f"{self}/".startswith(f"{other}/")

    @property
    def is_s3(self) -> bool:
        return self.scheme in ("s3", "s3a")

    @property
    def key(self) -> str:
        """The path by which `file_system` knows it."""
        return client_of(self.url, self.options).key(self.url)

    @property
    def file_system(self) -> Any:
        """Call it inside `faults()`."""
        return client_of(self.url, self.options).file_system

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turns what the client raises into one line."""
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:
            # An OSError with the name of another file than this one comes from the local disk.
            file = Path(str(error.filename)) if isinstance(error, OSError) else Path()
            if file.is_absolute() and f"file://{file}" != self.url:
                raise
            raise explained(self.url, error) from None

    def _ask(self, request: Callable[[Client], T]) -> T:
        """Waits for a server that is away."""
        with self.faults():
            client = client_of(self.url, self.options)

        def once() -> T:
            with self.faults():
                answer = request(client)
            client.has_answered = True
            return answer

        return retried(once, client.retry_s)

    def info(self) -> ObjectInfo | None:
        """None if there is no such object, as for a prefix."""
        try:
            return self._ask(lambda client: client.info(self.url))
        except MissingObjectError:
            return None

    def objects(self) -> dict[str, ObjectInfo]:
        """All objects below this prefix, by their relative paths. S3 takes a request for each thousand."""
        return self._ask(lambda client: client.objects(self.url))

    def exists(self) -> bool:
        """As an object."""
        return self.info() is not None

    def glob(self, pattern: str) -> list["Url"]:
        """The objects and prefixes directly below this one whose names match."""
        try:
            listed = self._ask(lambda client: client.file_system.ls(f"{self.key}/", detail=False))
        except MissingObjectError:
            return []
        return [self / name for each in listed if fnmatchcase(name := PurePosixPath(each).name, pattern)]

    def read_bytes(self) -> bytes:
        return self.read()

    def read(self, start: int = 0, size: int | None = None, stamp: int | None = None) -> bytes:
        """The object or a range of it, in one request on S3. With a stamp, it must be the object that was listed."""
        if size == 0:
            return b""
        data, found = self._ask(lambda client: client.read(self.url, start, size, stamp))
        if stamp is not None and (found is None or found.stamp != stamp):
            raise changed(self.url)
        return data

    def write(self, data: bytes) -> None:
        self._ask(lambda client: client.file_system.pipe_file(self.key, data))

    def upload(self, file: Path) -> None:
        """The object appears whole, or not at all."""
        self._ask(lambda client: client.file_system.put_file(str(file), self.key))

    def remove(self) -> None:
        self._ask(lambda client: client.file_system.rm_file(self.key))


Location = Path | Url


def locate(location: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Path | Url:
    return Url(str(location), options or {}) if is_url(location) else Path(location)
