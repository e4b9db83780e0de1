"""The XML files of a folder, or of an archive, which is streamed and never unpacked."""

import bz2
import gzip
import hashlib
import lzma
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from feedbench.errors import UserError, one_line

MAX_XML_BYTES = 2**24
_PACKINGS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name == "__MACOSX"


def files_in_folder(folder: Path, below: str = "", above: tuple[tuple[int, int], ...] = ()) -> Iterator[str]:
    """Relative paths, in no fixed order. A link to nothing is among them, so that it is reported."""
    found = (folder / below).stat()
    if (found.st_dev, found.st_ino) in above:
        raise UserError(f"{folder / below}: this link leads back to a folder above it; remove the link.")
    with os.scandir(folder / below) as listed:
        entries = [entry for entry in listed if not _is_clutter(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from files_in_folder(folder, f"{below}{entry.name}/", (*above, (found.st_dev, found.st_ino)))
        elif entry.name.lower().endswith(".xml") and (entry.is_file() or not Path(entry).exists()):
            yield below + entry.name


def folder_digest(folder: Path) -> str:
    """Changes when an XML file is added, removed or replaced."""
    hashed = hashlib.sha256()
    for name in sorted(files_in_folder(folder)):
        try:
            found = os.stat(f"{folder}/{name}")  # noqa: PTH116 (a Path for each file takes longer than the call)
        except FileNotFoundError:
            found = (folder / name).lstat()
        hashed.update(os.fsencode(f"{name}\0{found.st_size}\0{found.st_mtime_ns}\0"))
    return hashed.hexdigest()[:16]


def files_in_archive(path: Path) -> Iterator[tuple[str, bytes | None]]:
    """Names and contents, or None for a link. A file past the limit is cut one byte after it."""
    with path.open("rb") as file:
        head = file.read(8)
    opener = next((opener for magic, opener in _PACKINGS.items() if head.startswith(magic)), open)
    place = "at its start"
    try:
        with opener(path, "rb") as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep a million headers.
                name, place = member.name.removeprefix("./"), f"after {member.name}"
                if name.lower().endswith(".xml") and not member.isdir() and not any(map(_is_clutter, name.split("/"))):
                    stream.seek(member.offset_data)
                    yield name, stream.read(min(member.size, MAX_XML_BYTES + 1)) if member.isfile() else None
            # tarfile takes a damaged or missing header for the end. Reading on also has the checksum compared.
            padding = 0
            while block := stream.read(2**20):
                if any(block):
                    raise tarfile.ReadError("a header is damaged")
                padding += len(block)
            if not padding:
                raise tarfile.ReadError("its end mark is missing")
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UserError(
            f"{path}, {place}: the archive is damaged or cut short ({one_line(error)}); copy it again."
        ) from None
