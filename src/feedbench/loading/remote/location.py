"""Tells an export at a URL from a local one. Only the former imports the rest of this package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feedbench.errors import UserError
from feedbench.files import read_json, write_json
from feedbench.urls import is_url

if TYPE_CHECKING:
    from feedbench.loading.remote.export import RemoteExport

LOCATION = "location.json"
"""In the local folder that stands for an uploaded export, such as results/<name>/export."""
_VERSION = 1


def write_location(folder: Path, url: str, storage_options: Mapping[str, Any]) -> None:
    write_json(folder / LOCATION, {"format_version": _VERSION, "url": url, "storage_options": storage_options})


def open_remote(
    path: str | os.PathLike[str],
    split: str | None,
    cache_dir: str | os.PathLike[str] | None,
    cache_size: int | str | None,
    storage_options: Mapping[str, Any] | None,
) -> "RemoteExport | None":
    """None for a local export, which needs no cache."""
    if not is_url(path):
        if not (file := Path(path).expanduser() / LOCATION).is_file():
            return None
        location = read_json(file)
        if location["format_version"] > _VERSION:
            raise UserError(f"{file}: written by a newer feedbench (format {location['format_version']}); upgrade.")
        path, storage_options = location["url"], {**location["storage_options"], **(storage_options or {})}
    from feedbench.loading.remote.export import RemoteExport

    return RemoteExport(str(path), split, cache_dir, cache_size, storage_options)
