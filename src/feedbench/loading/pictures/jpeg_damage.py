"""Tells damaged JPEG data from stray bytes. For either, libjpeg only warns, and Pillow drops the warning."""

import re
from contextlib import suppress

from feedbench.loading.pictures.formats import BrokenImageError

_SCAN, _HUFFMAN, _FIRST_AC_TABLE = 0xDA, 0xC4, 0x10
_ZEROS = bytes(256)
_SEQUENTIAL = (0xC0, 0xC1)
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_DAMAGE = {
    "premature end of data": "data ends early, so a part of the picture is grey",
    "instead of RST": "data ends early, or has lost a part",
    "bad Huffman code": "data is damaged",
    "bad arithmetic code": "data is damaged",
}
# Cameras round their data up to a word with whatever the memory held.
_ALIGNMENT_BYTES = 8


def segments_of(content: bytes) -> tuple[list[bytes], bytes]:
    """The header's segments without the stray bytes between them, of which the scan's is last, and all that follows."""
    segments, at = [], 2
    while found := _MARKER.search(content, at):
        at = found.end() + max(2, int.from_bytes(content[found.end() : found.end() + 2]))
        segments.append(content[found.start() : at])
        if found[0][1] == _SCAN:
            break
    return segments, content[at:]


def tidied(content: bytes) -> bytes:
    """The same picture, with a header of which libjpeg does not warn."""
    segments, data = segments_of(content)
    # Some phones leave the scan's parameters at zero, which a sequential file has no use for.
    if any(segment[1] in _SEQUENTIAL for segment in segments):
        segments[-1] = segments[-1][:-3] + b"\x00\x3f\x00"
    segments = [
        each[:9] + b"\x01" + each[10:] if each[1] == 0xE0 and each[4:9] == b"JFIF\0" else each for each in segments
    ]
    return b"".join([content[:2], *segments, data])


def _warning(content: bytes) -> str:
    """The first that libjpeg gives, from a decoding that skips most of the work on the pixels."""
    with suppress(ImportError):  # Every install that can audit has it.
        import simplejpeg

        try:
            grey = simplejpeg.decode_jpeg_header(content)[2] not in ("CMYK", "YCCK")
            simplejpeg.decode_jpeg(content, "GRAY" if grey else "CMYK", min_width=1, min_height=1, strict=True)
        except KeyError:  # It has no name for this sampling.
            return ""
        except ValueError as error:
            return str(error)
    return ""


def _is_padding(stray: bytes) -> bool:
    """Coded data looks like noise, unlike a filling or a text."""
    return len(stray) <= _ALIGNMENT_BYTES or len(set(stray)) == 1 or stray.isascii()


def _has_zeroed_run(segments: list[bytes], data: bytes) -> bool:
    """A lost sector reads as zeros. As code, those are flat blocks only if "end of block" has the shortest code."""
    if not any(segment[1] in _SEQUENTIAL for segment in segments) or (start := data.find(_ZEROS)) < 0:
        return False
    if _MARKER.search(data, 0, start) or data[start:].lstrip(b"\0")[:1] in (b"", b"\xff"):
        return False  # They lie after the picture, or pad it.
    for tables in (segment[4:] for segment in segments if segment[1] == _HUFFMAN):
        while len(tables) > 17:
            if tables[0] == _FIRST_AC_TABLE:
                return tables[17] != 0
            tables = tables[17 + sum(tables[1:17]) :]
    return True  # It uses the standard tables.


def refuse_damage(content: bytes) -> None:
    """Damage makes the decoder lose count of the blocks, so the data ends too early, or some of it is left over."""
    content = tidied(content)
    warning = _warning(content)
    for words, reason in _DAMAGE.items():
        if words in warning:
            raise BrokenImageError(f"this JPEG file's {reason} ({warning})")
    segments, data = segments_of(content)
    if _has_zeroed_run(segments, data):
        raise BrokenImageError("this JPEG file's data is damaged, as a part of it is zeroed")
    if left := _LEFT_OVER.search(warning):
        count = int(left[1])
        ends = [found.start() for found in re.finditer(b"\xff+" + re.escape(bytes.fromhex(left[2])), data)]
        # Whatever follows the end of the picture is not this picture's.
        if not any(_is_padding(data[max(end - count, 0) : end]) for end in ends[: 1 if left[2] == "d9" else None]):
            raise BrokenImageError(f"this JPEG file's data is damaged, as {count:,} bytes of it are left over")
