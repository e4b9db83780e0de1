"""Turns the bytes of a user's table into text, whatever program saved it."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from feedbench.errors import UserError

MAX_TEXT_BYTES = 2**30
# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xd4][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def read_text(path: Path) -> str:
    """The whole text, with plain line ends. A gzipped file is unpacked in memory."""
    content = _read_bytes(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path}: this is a spreadsheet or a ZIP archive; save the table as CSV.")
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or _UTF8_LETTER.search(content):
            before = content[: error.start].decode(encoding, "replace")
            _refuse_binary(path, before or content[:256].decode("latin-1"))
            line = before.count("\n") + 1
            raise UserError(f"{path}, line {line}: this is not valid text; save the file again as UTF-8.") from None
        text = content.decode("cp1252", "replace")
    _refuse_binary(path, text)
    if "\r" in text:
        text = re.sub(r"\r\r?\n?", "\n", text) if "\r\r" in text else text.replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined keep their marks, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if not text or text.isspace():
        raise UserError(f"{path}: the file is empty; export the table again.")
    return text


def _refuse_binary(path: Path, text: str) -> None:
    if len(_CONTROL.findall(text[:256])) > 1:
        raise UserError(f"{path}: this is not a table; expected CSV, TSV, JSON Lines or Parquet.")


def _read_bytes(path: Path) -> bytes:
    too_large = UserError(f"{path}: a text table may hold at most 1 GiB; save it as Parquet.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise too_large
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as file:
                content = file.read(MAX_TEXT_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{path}: the gzip file is damaged or cut short ({error}); copy it again.") from None
    if len(content) > MAX_TEXT_BYTES:
        raise too_large
    return content


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:512]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > 0.6 * len(zeros) and head.count(0) < 0.6 * len(head):
            return encoding
    return "utf-8"
