"""Tells an export at a URL from a local one. Only the former imports the rest of this package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feedbench.errors import UserError, one_line
from feedbench.files import read_json, write_json
from feedbench.urls import is_url

if TYPE_CHECKING:
    from feedbench.loading.remote.export import RemoteExport

LOCATION = "location.json"
"""In the local folder that stands for an uploaded export, such as results/<name>/export."""
SHARDS_FROM = "shards.json"
"""In an uploaded export whose shards lie in another beside it."""
_VERSION = 1


def write_location(folder: Path, url: str, storage_options: Mapping[str, Any]) -> Path:
    write_json(folder / LOCATION, {"format_version": _VERSION, "url": url, "storage_options": storage_options})
    return folder / LOCATION


def write_shards_from(folder: Path, other: str) -> None:
    write_json(folder / SHARDS_FROM, {"format_version": _VERSION, "folder": other})


def _read(file: Path, *keys: str) -> list[Any]:
    try:
        values = read_json(file)
        if values["format_version"] > _VERSION:
            raise UserError(f"{file}: written by a newer feedbench (format {values['format_version']}); upgrade.")
        return [values[key] for key in keys]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged ({one_line(error)}); run the export target again.") from None


def read_shards_from(folder: Path) -> str | None:
    return str(_read(file, "folder")[0]) if (file := folder / SHARDS_FROM).exists() else None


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
        path, stored = _read(file, "url", "storage_options")
        storage_options = {**stored, **(storage_options or {})}
    from feedbench.loading.remote.export import RemoteExport

    return RemoteExport(str(path), split, cache_dir, cache_size, storage_options)
