"""Which folder an export gets. No folder ever changes what it delivers, and those with the same pictures share them."""

import errno
import glob
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from feedbench.files import read_json, write_json
from feedbench.loading.stores.dataset import DESCRIPTION, LOADER_SETTINGS


def twins_of(parent: Path, pictures: str) -> list[Path]:
    """The exports with the same shards. `pictures` is the part of their names that tells those."""
    return sorted(parent.glob(f"*-{glob.escape(pictures)}*"))


def _starts_from(folder: Path, loader: dict[str, Any]) -> bool:
    with suppress(OSError, ValueError):
        return bool(read_json(folder / LOADER_SETTINGS) == loader)
    return False


def find_folder(parent: Path, name: str, pictures: str, loader: dict[str, Any]) -> Path:
    """The one with these loader settings, or else the first that no other export has taken."""
    first = parent / f"{name}-{pictures}"
    for folder in twins_of(parent, pictures):
        if folder.name.startswith(first.name) and _starts_from(folder, loader):
            return folder
    folders = (first if number == 1 else first.with_name(f"{first.name}-{number}") for number in count(1))
    return next(each for each in folders if not any((each / file).exists() for file in (LOADER_SETTINGS, DESCRIPTION)))


def claim_folder(folder: Path, loader: dict[str, Any]) -> None:
    if not (folder / LOADER_SETTINGS).exists():
        write_json(folder / LOADER_SETTINGS, loader)


def share_files(files: Iterable[Path], twin: Path, folder: Path) -> bool:
    """Hard links leave each folder whole, to be moved or deleted alone. False where they had to be copies."""
    linked = True
    for file in files:
        target = folder / file.relative_to(twin)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(file)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK):
                raise
            shutil.copyfile(file, target)
            linked = False
    return linked
