"""Which folder an export gets. No folder ever changes what it delivers, and those with the same pictures share them."""

import glob
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from feedbench.buckets import Url
from feedbench.digests import digest
from feedbench.errors import UserError
from feedbench.files import files_under, require_free_space, write_json, writing_into
from feedbench.loading.remote.location import UPLOADED
from feedbench.loading.stores.dataset import DESCRIPTION, LOADER_SETTINGS, parse_loader_settings
from feedbench.loading.stores.documents import with_checksum
from feedbench.notes import Notes
from feedbench.preparing.export.locks import sole_writer
from feedbench.preparing.export.settings import ExportSettings
from feedbench.preparing.export.spec import Upload

Folder = TypeVar("Folder", Path, Url)


@dataclass(frozen=True)
class Wanted:
    pictures: str
    """The part of the folder's name that tells its shards."""
    loader: dict[str, Any]
    size: float
    in_progress: float
    """The bytes of all shards, and of those that are being written at one time. Their parts take as much again."""


@dataclass(frozen=True)
class Claimed:
    folder: Path
    upload: Upload | None
    finished: bool
    """An earlier run has written its shards."""


def twins_of(parent: Folder, pictures: str) -> list[Folder]:
    """The exports with the same shards."""
    return sorted(parent.glob(f"*-{glob.escape(pictures)}*"))


def _starts_from(folder: Folder, loader: dict[str, Any]) -> bool:
    file = folder / LOADER_SETTINGS
    content = file.read_bytes() if file.exists() else b""
    with suppress(UserError):
        return parse_loader_settings(content, file) == loader
    return False


def _find_folder(parent: Folder, twins: list[Folder], name: str, wanted: Wanted) -> Folder:
    """The one with these loader settings, or else the first that no other export has taken."""
    first = f"{name}-{wanted.pictures}"
    for folder in twins:
        if folder.name.startswith(first) and _starts_from(folder, wanted.loader):
            return folder
    folders = (parent / (first if number == 1 else f"{first}-{number}") for number in count(1))
    return next(each for each in folders if not any((each / file).exists() for file in (LOADER_SETTINGS, DESCRIPTION)))


def claim_folder(settings: ExportSettings, wanted: Wanted, notes: Notes) -> Claimed:
    with writing_into(settings.parent, "export.dir"), sole_writer(settings.parent / ".claiming"):
        return _claim_folder(settings, wanted, notes)


def _claim_folder(settings: ExportSettings, wanted: Wanted, notes: Notes) -> Claimed:
    twins = twins_of(settings.parent, wanted.pictures)
    folder = _find_folder(settings.parent, twins, settings.name, wanted)
    if not (finished := any((twin / DESCRIPTION).exists() for twin in twins)):
        present = sum(file.stat().st_size for file in files_under(folder))
        require_free_space(folder, wanted.size + wanted.in_progress - present, "the export", "export.dir")
    if not (folder / LOADER_SETTINGS).exists():
        write_json(folder / LOADER_SETTINGS, with_checksum(wanted.loader))
    notes.watch_content(folder / LOADER_SETTINGS)
    return Claimed(folder, None, finished)


def claim_prefix(settings: ExportSettings, parent: Url, wanted: Wanted, notes: Notes) -> Claimed:
    """A bucket has no hard links. So the shards lie in the first of the twins, and the others name that one."""
    twins = twins_of(parent, wanted.pictures)
    own = _find_folder(parent, twins, settings.name, wanted)
    holder = next((twin for twin in (own, *twins) if twin.glob(UPLOADED)), own)
    folder = settings.parent / f"{own.name}-{digest([own.url, holder.url, own.options], 8)}"
    if not (finished := (holder / DESCRIPTION).exists()):
        require_free_space(folder, 2 * wanted.in_progress, "writing the export's shards")
    if not (own / LOADER_SETTINGS).exists():
        shutil.rmtree(folder, ignore_errors=True)  # It may tell of shards that were deleted with the prefix.
        (own / LOADER_SETTINGS).write(json.dumps(with_checksum(wanted.loader), indent=1).encode())
    folder.mkdir(parents=True, exist_ok=True)
    notes.watch(folder)
    notes.watch_objects(own / LOADER_SETTINGS)
    return Claimed(folder, Upload(own.url, holder.url, settings.storage_options), finished)
