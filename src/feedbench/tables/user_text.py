"""Turns the bytes of a user's table or log into text."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from feedbench.errors import UserError
from feedbench.tables.binary_files import HEAD_BYTES, kind_of_binary

MAX_TEXT_BYTES = 2**30
_WINDOWS = "cp1252"


def read_text(path: Path, encoding: str | None, warn: Callable[[str], None], content: bytes | None = None) -> str:
    """The whole text, with plain line ends. `encoding` is the key text_encoding, for a file that is not Unicode."""
    content = _unpacked(path, content)
    if kind := kind_of_binary(path.name, content[:HEAD_BYTES]):
        raise UserError(f"{path}: this is {kind}.")
    try:
        # The standard library tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark.
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        text = content.decode(encoding or _WINDOWS, "replace")
        _refuse_binary(path, text)
        line = content.count(b"\n", 0, error.start) + 1
        if not encoding:
            warn(
                f"{path}, line {line}: this is not Unicode, so the file is read as {_WINDOWS} (Western European). If "
                "its letters come out wrong, set text_encoding, as in text_encoding: cp1251."
            )
        elif (at := text.find("\ufffd")) >= 0:
            line = text.count("\n", 0, at) + 1
            raise UserError(f"{path}, line {line}: this is not valid {encoding}; check text_encoding.") from None
    _refuse_binary(path, text)
    # Files that were joined keep their marks, and DOS ends a file with Ctrl-Z.
    text = re.sub(r"\r(?:\r?\n)?", "\n", text).replace("\ufeff", "").removesuffix("\x1a")
    if not text or text.isspace():
        raise UserError(f"{path}: the file is empty; export the table again.")
    return text


def _refuse_binary(path: Path, text: str) -> None:
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", text[:256])) > 1:
        raise UserError(f"{path}: this is not a table but a binary file; expected CSV, TSV, JSON Lines or Parquet.")


def _unpacked(path: Path, content: bytes | None) -> bytes:
    if content is None and path.stat().st_size <= MAX_TEXT_BYTES:
        content = path.read_bytes()
    if content and content.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(io.BytesIO(content)) as file:
                content = file.read(MAX_TEXT_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{path}: the gzip file is damaged or cut short ({error}); copy it again.") from None
    if content is None or len(content) > MAX_TEXT_BYTES:
        raise UserError(f"{path}: a text table may hold at most 1 GiB; save it as Parquet.")
    return content
