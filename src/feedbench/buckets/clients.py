"""fsspec's client for each host, and what it takes to make S3, web servers and the other stores answer alike."""

import hashlib
import json
import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedbench.buckets.faults import BucketError, DeniedError
from feedbench.units import format_bytes

RETRY_OPTION = "retry_s"
"""The one key of `storage_options` that is not fsspec's."""
# The first is below NCCL's ten minutes, so that the other ranks are still there. The second is for a server that has
# never answered, which may be a typing error.
_RETRY_S, _FIRST_RETRY_S = 300.0, 20.0
_CONNECTIONS, _CONNECT_S, _READ_S = 64, 5, 10
_MOST_WHOLE_BYTES = 2**28
_TAGS = ("etag", "md5Hash", "blob_id", "mtime", "LastModified", "last_modified", "Last-Modified", "created")


class ObjectInfo(NamedTuple):
    size: int
    tag: str
    """Its ETag, or what the store has in its place."""

    @property
    def stamp(self) -> int:
        """A number of 63 bits that changes when the object does."""
        return int.from_bytes(hashlib.sha256(f"{self.size} {self.tag}".encode()).digest()[:8]) >> 1


def _info(size: int | str, details: Mapping[str, Any]) -> ObjectInfo:
    # Azure's client quotes an `etag` in one reply and not in another.
    other = next((str(details[name]).strip('"') for name in _TAGS if details.get(name)), "")
    return ObjectInfo(int(size), details.get("ETag") or other)


def _range(start: int, size: int | None) -> dict[str, str]:
    return {"Range": f"bytes={start}-{'' if size is None else start + size - 1}"} if start or size else {}


class Client:
    """Its methods take whole URLs, and raise what fsspec does."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        own = {**options, "skip_instance_cache": True, "use_listings_cache": False}
        given = own.pop(RETRY_OPTION, None)
        self._retry_s, self.has_answered = None if given is None else float(given), False
        self.file_system = self._connect(url, own)

    @property
    def retry_s(self) -> float:
        usual = _RETRY_S if self.has_answered else _FIRST_RETRY_S
        return usual if self._retry_s is None else self._retry_s

    def _connect(self, url: str, options: dict[str, Any]) -> Any:
        import fsspec

        # A store has no folders to make, so a disk that stands in for one makes them by itself.
        return fsspec.core.url_to_fs(url, **options, **{"auto_mkdir": True} if url.startswith("file:") else {})[0]

    def key(self, url: str) -> str:
        return str(self.file_system._strip_protocol(url))

    def info(self, url: str) -> ObjectInfo | None:
        details = self.file_system.info(self.key(url))
        return _info(details["size"], details) if details["type"] == "file" else None

    def objects(self, url: str) -> dict[str, ObjectInfo]:
        prefix = f"{self.key(url).rstrip('/')}/"
        return {
            name.removeprefix(prefix): _info(details["size"], details)
            for name, details in sorted(self.file_system.find(prefix, detail=True).items())
            if details["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
        }

    def read(self, url: str, start: int, size: int | None, stamp: int | None) -> tuple[bytes, ObjectInfo | None]:
        """With a stamp, it also tells which object it has read."""
        data = self.file_system.cat_file(self.key(url), start, None if size is None else start + size)
        return bytes(data), None if stamp is None else self.info(url)


class _OneRequestClient(Client):
    """fsspec's own `cat_file` hides the size and the ETag of what it has read, which would take a second request."""

    async def _get(self, url: str, start: int, size: int | None) -> tuple[bytes, ObjectInfo]:
        raise NotImplementedError

    def read(self, url: str, start: int, size: int | None, stamp: int | None) -> tuple[bytes, ObjectInfo | None]:
        from fsspec.asyn import sync

        reply: tuple[bytes, ObjectInfo] = sync(self.file_system.loop, self._get, url, start, size)
        return reply


class _S3Client(_OneRequestClient):
    def _connect(self, url: str, options: dict[str, Any]) -> Any:
        import fsspec

        usual = {"max_pool_connections": _CONNECTIONS, "connect_timeout": _CONNECT_S, "read_timeout": _READ_S}
        options["config_kwargs"] = {**usual, "retries": {"mode": "standard"}, **options.get("config_kwargs", {})}
        file_system = fsspec.filesystem("s3", **options)
        file_system.retries = 1  # botocore retries below it, and `retried` above.
        file_system.connect()
        return file_system

    def _address(self, url: str) -> tuple[dict[str, str], str]:
        """Older releases of s3fs leave it to the caller to say that the requester pays."""
        bucket, _, name = self.key(url).partition("/")
        return {"Bucket": bucket, **self.file_system.req_kw}, name

    def objects(self, url: str) -> dict[str, ObjectInfo]:
        if not (found := super().objects(url)):
            # s3fs finds nothing, without an error, in a bucket that does not exist.
            bucket, name = self._address(url)
            self.file_system.call_s3("list_objects_v2", **bucket, Prefix=f"{name}/".lstrip("/"))
        return found

    async def _get(self, url: str, start: int, size: int | None) -> tuple[bytes, ObjectInfo]:
        (bucket, name), span = self._address(url), _range(start, size)
        reply = await self.file_system._call_s3("get_object", **bucket, Key=name, **span)
        whole = reply["ContentRange"].rpartition("/")[2] if span else reply["ContentLength"]
        try:
            return await reply["Body"].read(), ObjectInfo(int(whole), reply.get("ETag", ""))
        finally:
            reply["Body"].close()


class _WebClient(_OneRequestClient):
    """A web server has no listing, may answer any URL with a page, and may send a whole file in place of a range."""

    _whole: tuple[str, ObjectInfo, bytes] | None = None

    def _connect(self, url: str, options: dict[str, Any]) -> Any:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=_CONNECT_S, sock_read=3 * _READ_S)
        return super()._connect(
            url, options | {"client_kwargs": {"timeout": timeout, **options.get("client_kwargs", {})}}
        )

    def info(self, url: str) -> ObjectInfo | None:
        details = self.file_system.info(url)
        if details.get("mimetype") == "text/html":
            return None
        if details["size"] is None:
            raise BucketError(f"{url}: the server does not tell this file's size; download the file.")
        return _info(details["size"], details)

    def objects(self, url: str) -> dict[str, ObjectInfo]:
        raise DeniedError(
            f"{url}: there is no file here, and a web server's folders cannot be listed; give the URL of an archive "
            "or a Parquet file, or download the pictures."
        )

    def read(self, url: str, start: int, size: int | None, stamp: int | None) -> tuple[bytes, ObjectInfo | None]:
        if (whole := self._whole) and whole[0] == url and whole[1].stamp == stamp:
            return whole[2][start : None if size is None else start + size], whole[1]
        return super().read(url, start, size, stamp)

    async def _get(self, url: str, start: int, size: int | None) -> tuple[bytes, ObjectInfo]:
        web, span = self.file_system, _range(start, size)
        options = web.kwargs | {"headers": {**web.kwargs.get("headers", {}), **span, "Accept-Encoding": "identity"}}
        async with (await web.set_session()).get(web.encode_url(url), **options) as reply:
            reply.raise_for_status()
            if reply.content_type == "text/html":
                raise FileNotFoundError(url)
            if reply.status == 206:
                return await reply.read(), _info(reply.headers["Content-Range"].rpartition("/")[2], reply.headers)
            if span and (reply.content_length or 0) > _MOST_WHOLE_BYTES:
                raise BucketError(
                    f"{url}: the server sends no ranges, and this file is larger than "
                    f"{format_bytes(_MOST_WHOLE_BYTES)}; download the file."
                )
            data = await reply.read()
            found = _info(len(data), reply.headers)
        if span:
            self._whole = url, found, data
        return data[start : None if size is None else start + size], found


_KINDS: dict[str, type[Client]] = {"s3": _S3Client, "s3a": _S3Client, "http": _WebClient, "https": _WebClient}
# By process, since a connection does not survive a fork. A child keeps its parent's, so as not to close them.
_clients: dict[tuple[int, str, str, str], Client] = {}
_locks: dict[int, threading.Lock] = {}


def client_of(url: str, options: Mapping[str, Any]) -> Client:
    scheme, _, rest = url.partition("://")
    key = (os.getpid(), scheme, rest.partition("/")[0], json.dumps(dict(options), sort_keys=True, default=repr))
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if key not in _clients:
            _clients[key] = _KINDS.get(scheme, Client)(url, options)
    return _clients[key]
