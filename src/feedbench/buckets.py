"""Objects at a URL, through fsspec. Every fault becomes a BucketError of one line, and no request waits for ever."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from feedbench.errors import UserError, one_line
from feedbench.urls import USUAL_PLACES, is_url

CONNECTIONS = 64
# s3fs repeats botocore's three attempts. Nine attempts give up on a silent server after about 100 seconds.
_S3_CONFIG = {"connect_timeout": 5, "read_timeout": 10, "retries": {"mode": "standard"}}
_S3_ROUNDS = 3
_TAGS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "created")
# By process, since a connection does not survive a fork. A child keeps its parent's, so as not to close them.
_file_systems: dict[tuple[int, str, str], Any] = {}
_locks: dict[int, threading.Lock] = {}


class BucketError(UserError):
    """The store cannot be used as it is."""


class MissingObjectError(BucketError):
    """The bucket or the object does not exist."""


class ChangedObjectError(BucketError):
    """The object is no longer the one that was listed."""


class ObjectInfo(NamedTuple):
    size: int
    tag: str
    """Its ETag, or what the store has in its place."""

    @property
    def stamp(self) -> int:
        """A number of 63 bits that changes when the object does."""
        return int.from_bytes(hashlib.sha256(f"{self.size} {self.tag}".encode()).digest()[:8]) >> 1


def _info(details: Mapping[str, Any]) -> ObjectInfo:
    return ObjectInfo(int(details["size"]), next((str(details[name]) for name in _TAGS if details.get(name)), ""))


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
        return str(self.file_system._strip_protocol(self.url))

    @property
    def file_system(self) -> Any:
        """Call it inside `faults()`."""
        key = (os.getpid(), self.scheme, json.dumps(dict(self.options), sort_keys=True, default=repr))
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if key not in _file_systems:
                _file_systems[key] = self._connect()
        return _file_systems[key]

    def _connect(self) -> Any:
        import fsspec

        options = {**self.options, "skip_instance_cache": True, "use_listings_cache": False}
        if not self.is_s3:
            # A store has no folders to make, so a disk that stands in for one makes them by itself.
            options |= {"auto_mkdir": True} if self.scheme == "file" else {}
            return fsspec.core.url_to_fs(self.url, **options)[0]
        options["config_kwargs"] = {
            "max_pool_connections": CONNECTIONS,
            **_S3_CONFIG,
            **options.get("config_kwargs", {}),
        }
        file_system = fsspec.filesystem("s3", **options)
        file_system.retries = _S3_ROUNDS
        file_system.connect()
        return file_system

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turns what the client raises, after its own retries, into one line."""
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:
            # An OSError with the name of another file than this one comes from the local disk.
            file = Path(str(error.filename)) if isinstance(error, OSError) else Path()
            if file.is_absolute() and f"file://{file}" != self.url:
                raise
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> BucketError:
        kind, cause = type(error).__name__, one_line(error).rstrip(".")
        if isinstance(error, ImportError):
            cure = "run FEEDBENCH_EXTRAS=s3 ./run (or feedbench install s3)" if self.is_s3 else cause
            return BucketError(f"{self}: the client for {self.scheme}:// is not installed; {cure}.")
        if isinstance(error, FileNotFoundError):
            what = "bucket" if "bucket does not exist" in cause else "bucket or object"
            return MissingObjectError(f"{self}: no such {what}; check the URL, and the endpoint in storage_options.")
        if "Credential" in kind or kind == "ProfileNotFound":
            return BucketError(f"{self}: no credentials were found; {USUAL_PLACES}, or set anon for a public bucket.")
        if isinstance(error, PermissionError):
            return BucketError(f"{self}: access is denied; check your credentials, and the bucket's policy.")
        if "is not satisfiable" in cause:
            return self._changed()
        if isinstance(error, TypeError | ValueError) or kind == "ParamValidationError":
            return BucketError(f"{self}: the client refuses this URL or storage_options ({cause}).")
        return BucketError(f"{self}: the server failed or stayed away, despite retries ({cause}); run again later.")

    def _changed(self) -> ChangedObjectError:
        return ChangedObjectError(f"{self}: this object changed after it was listed; run again to list it afresh.")

    def info(self) -> ObjectInfo | None:
        """None if there is no such object, as for a prefix."""
        try:
            with self.faults():
                details = self.file_system.info(self.key)
        except MissingObjectError:
            return None
        return _info(details) if details["type"] == "file" else None

    def objects(self) -> dict[str, ObjectInfo]:
        """All objects below this prefix, by their relative paths. S3 takes a request for each thousand."""
        with self.faults():
            prefix = f"{self.key.rstrip('/')}/"
            found = self.file_system.find(prefix, detail=True)
            if not found and self.is_s3:
                # s3fs finds nothing, without an error, in a bucket that does not exist.
                self.file_system.call_s3("list_objects_v2", Bucket=self.parts[0], Prefix=prefix.partition("/")[2])
        return {
            name.removeprefix(prefix): _info(details)
            for name, details in sorted(found.items())
            if details["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
        }

    def exists(self) -> bool:
        """As an object."""
        return self.info() is not None

    def glob(self, pattern: str) -> list["Url"]:
        """The objects and prefixes directly below this one whose names match."""
        try:
            with self.faults():
                names = [PurePosixPath(each).name for each in self.file_system.ls(f"{self.key}/", detail=False)]
        except MissingObjectError:
            return []
        return [self / name for name in names if fnmatchcase(name, pattern)]

    def read_bytes(self) -> bytes:
        return self.read()

    def read(self, start: int = 0, size: int | None = None, stamp: int | None = None) -> bytes:
        """The object or a range of it, in one request on S3. With a stamp, it must be the object that was listed."""
        if size == 0:
            return b""
        with self.faults():
            if self.is_s3:
                from fsspec.asyn import sync

                data, found = sync(self.file_system.loop, self._get_from_s3, self.file_system, self.key, start, size)
            else:
                data = self.file_system.cat_file(self.key, start, None if size is None else start + size)
                found = None if stamp is None else self.info()
        if stamp is not None and (found is None or found.stamp != stamp):
            raise self._changed()
        return bytes(data)

    @staticmethod
    async def _get_from_s3(file_system: Any, key: str, start: int, size: int | None) -> tuple[bytes, ObjectInfo]:
        """s3fs's own `cat_file` spends a second request on the size, and hides the ETag of what it read."""
        from s3fs.core import S3_RETRYABLE_ERRORS

        bucket, _, name = key.partition("/")
        span = {"Range": f"bytes={start}-{'' if size is None else start + size - 1}"} if start or size else {}
        attempts_left = _S3_ROUNDS
        while True:
            reply = await file_system._call_s3("get_object", Bucket=bucket, Key=name, **span)
            whole = reply["ContentRange"].rpartition("/")[2] if span else reply["ContentLength"]
            try:
                return await reply["Body"].read(), ObjectInfo(int(whole), reply.get("ETag", ""))
            except S3_RETRYABLE_ERRORS:
                if not (attempts_left := attempts_left - 1):
                    raise
            finally:
                reply["Body"].close()

    def write(self, data: bytes) -> None:
        with self.faults():
            self.file_system.pipe_file(self.key, data)

    def upload(self, file: Path) -> None:
        """The object appears whole, or not at all."""
        with self.faults():
            self.file_system.put_file(str(file), self.key)

    def remove(self) -> None:
        with self.faults():
            self.file_system.rm_file(self.key)


Location = Path | Url


def locate(location: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Path | Url:
    return Url(str(location), options or {}) if is_url(location) else Path(location)
