"""What names a piece of cached work."""

import hashlib
import json
import os
import re
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from feedbench.files import files_under, sha256

HASHED_UP_TO_BYTES = 16 * 2**20
# Libraries that are distributed under another name, or more than one.
_DISTRIBUTIONS = {
    "opencv": ("opencv-python-headless", "opencv-python", "opencv-contrib-python"),
    "dali": ("nvidia-dali-cuda120", "nvidia-dali-cuda130"),
    "lance": ("pylance",),
}


def digest(value: Any, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=os.fspath).encode()).hexdigest()[:length]


def readable(name: str) -> str:
    """The part of a name that is safe in a path and in a wildcard."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")[:60] or "task"


def fingerprint(path: Path) -> str:
    """Changes when a user's file or folder does. Only a small single file is read; the rest is judged by `stat`."""
    if path.is_file() and path.stat().st_size <= HASHED_UP_TO_BYTES:
        return sha256(path)[:16]
    stats = ((str(file.relative_to(path)), file.stat()) for file in files_under(path))
    return digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats], 16)


@cache
def library_version(name: str) -> str | None:
    """The installed version, found without importing the library, or None."""
    for distribution in _DISTRIBUTIONS.get(name, (name,)):
        try:
            return metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
    return None
