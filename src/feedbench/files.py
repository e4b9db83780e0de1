"""Writing files so that nobody ever reads half of one."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedbench.errors import UserError
from feedbench.units import format_bytes


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes only if the content differs, so that the modification time says when it last changed."""
    text = json.dumps(value, indent=1, default=_plain) + "\n"
    if path.exists() and path.read_bytes() == text.encode():
        return
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(path: Path) -> list[Path]:
    """The file itself, or every file below a folder, in a fixed order."""
    return [path] if path.is_file() else sorted(each for each in path.rglob("*") if each.is_file())


def nearest_existing(path: Path) -> Path:
    path = path.absolute()
    return next(each for each in (path, *path.parents) if each.exists())


def require_free_space(folder: Path, needed_bytes: float, purpose: str, key: str = "cache_dir") -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if free < needed_bytes:
        raise UserError(
            f"{folder}: {purpose} needs about {format_bytes(needed_bytes)}, and {format_bytes(free)} is free; "
            f"free some space, or set {key} to a larger disk."
        )
