"""The two files that say where an uploaded export lies."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedbench.buckets import Url
from feedbench.files import write_json
from feedbench.loading.stores.documents import reading_document, with_checksum
from feedbench.urls import checked_url, is_url

LOCATION = "location.json"
"""In the local folder that stands for an uploaded export, such as results/<name>/export."""
SHARDS_FROM = "shards.json"
"""In an uploaded export whose shards lie in another beside it."""
UPLOADED = ".uploaded"
"""The folder of the receipts, each of which names a shard's objects."""
_VERSION = 1


def write_location(folder: Path, url: str, storage_options: Mapping[str, Any]) -> Path:
    values = {"format_version": _VERSION, "url": url, "storage_options": storage_options}
    write_json(folder / LOCATION, with_checksum(values))
    return folder / LOCATION


def write_shards_from(folder: Path, other: str) -> None:
    write_json(folder / SHARDS_FROM, with_checksum({"format_version": _VERSION, "folder": other}))


def parse_shards_from(content: bytes, file: object) -> str:
    with reading_document(content, file, _VERSION) as values:
        return str(values["folder"])


def url_of(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Url | None:
    """None for what lies on a disk."""
    if is_url(path):
        return Url(checked_url(str(path)), dict(storage_options or {}))
    if not (file := Path(path).expanduser() / LOCATION).is_file():
        return None
    with reading_document(file.read_bytes(), file, _VERSION) as values:
        return Url(checked_url(values["url"]), {**values["storage_options"], **(storage_options or {})})
