"""The files inside tars and zips, which are listed in one pass and then read by range. None is written by its name.

A locator is `<offset> <method> <packed size> <checksum> <shard>` in a zip. In a tar, the two numbers in the middle are
the start and the length of the stretch that holds the sample, with its headers. A compressed tar has no ranges, so the
pass that lists it also writes it unpacked, as one file of `Source.copy`.
"""

import bz2
import gzip
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import pyarrow as pa

from feedbench.buckets import Location, Url
from feedbench.digests import digest
from feedbench.errors import UserError, one_line
from feedbench.files import require_free_space
from feedbench.loading.folders import suffixes
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.sources import bucket, storage
from feedbench.preparing.sources.folder import refuse_unreadable
from feedbench.preparing.sources.protocol import MAX_FILE_BYTES, Entry, Read, Source
from feedbench.preparing.sources.shards import root_of
from feedbench.units import format_bytes

MAX_MEMBERS = 5_000_000
FREE_MEMBERS, LEAST_BYTES_PER_MEMBER = 50_000, 16
FREE_BYTES, MAX_RATIO = 2**30, 100
_PACKINGS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error, lzma.LZMAError, struct.error)
_IN_PLACE, _UNPACKED = "tar", "copy"


class Member(NamedTuple):
    name: str
    size: int
    """-1 for a symbolic link or a special file."""
    locator: str


def refuse_past_limits(path: Location, members: int, unpacked: int, size: int, consumed: int) -> None:
    cure = "which is past the limit; unpack it yourself, and give the folder"
    if members > min(MAX_MEMBERS, FREE_MEMBERS + consumed // LEAST_BYTES_PER_MEMBER):
        raise UserError(f"{path}: it has at least {members:,} members in {format_bytes(consumed)}, {cure}.")
    if unpacked > FREE_BYTES + MAX_RATIO * size:
        raise UserError(f"{path}: its {format_bytes(size)} unpack to at least {format_bytes(unpacked)}, {cure}.")


class _Unpacking:
    """A decompressed stream that only seeks forward, and copies all that passes."""

    def __init__(self, stream: BinaryIO, copy: BinaryIO | None) -> None:
        self._stream, self._copy, self._position = stream, copy, 0

    def read(self, size: int) -> bytes:
        content = self._stream.read(size)
        self._position += len(content)
        if self._copy:
            try:
                self._copy.write(content)
            except OSError as error:
                raise UserError(f"{self._copy.name}: {error.strerror}; set cache_dir to a larger disk.") from None
        return content

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while self._position < position and self.read(min(position - self._position, 2**20)):
            pass


def copy_of(source: Source, shard: str) -> Path:
    return Path(source.copy, f"{digest(shard, 16)}.tar")


def _may_be_a_label(found: tarfile.TarInfo) -> bool:
    return found.size <= 2**16 and not found.name.lower().endswith(suffixes.IMAGES)


def tar_members(path: Location, shard: str, copy: Path | None = None) -> Iterator[Member]:
    """Without `copy`, a compressed tar's members cannot be read later."""
    size, place, earlier = storage.size_of(path), "at its start", dict[str, Member]()
    with storage.open_file(path) as file, ExitStack() as stack:
        head = file.read(8)
        file.seek(0)
        opener = next((opener for magic, opener in _PACKINGS.items() if head.startswith(magic)), None)
        if opener and copy:
            require_free_space(copy.parent, size, f"unpacking {path.name}")
        try:
            stream = file
            if opener:
                written = stack.enter_context(copy.open("wb")) if copy else None
                stream = cast(BinaryIO, _Unpacking(stack.enter_context(opener(file)), written))
            archive, count = stack.enter_context(tarfile.open(fileobj=stream, mode="r:")), 0
            while found := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep a million headers.
                count, place = count + 1, f"after {found.name}"
                refuse_past_limits(path, count, found.offset_data + found.size, size, file.tell())
                if found.islnk() and found.linkname in earlier:
                    yield earlier[found.linkname]._replace(name=found.name)
                elif not found.isdir():
                    method, length = _UNPACKED if opener else _IN_PLACE, archive.offset - found.offset
                    locator = f"{found.offset_data} {method} {found.offset} {length} {shard}"
                    plain = found.isfile() and not found.issparse()
                    earlier[found.name] = Member(found.name, found.size if plain else -1, locator)
                    if isinstance(path, Url) and plain and not opener and _may_be_a_label(found):
                        bucket.remember(path, found.offset_data, file.read(found.size))
                    yield earlier[found.name]
            # tarfile takes a damaged or missing header for the end. Reading on also has the checksum compared.
            ended = stream.tell()
            while block := stream.read(2**20):
                refuse_past_limits(path, count, stream.tell(), size, size)
                if block.strip(b"\0"):
                    raise tarfile.ReadError("a header is damaged")
            if stream.tell() == ended:
                raise tarfile.ReadError("its end mark is missing")
        except _DAMAGE as error:
            raise _damaged(f"{path}, {place}", error) from None


def inner_members(source: Source, root: Location, outer: Member, counted: int) -> Iterator[Member]:
    """Those of a plain tar that lies in a tar, as each class of ImageNet does. They count toward the outer limits."""
    (path, start), (_, method, _, _, shard) = file_and_offset(source, root, outer.locator), outer.locator.split(" ", 4)
    size, end = storage.size_of(root / shard), start + outer.size
    with storage.open_file(path) as file:
        try:
            file.seek(start)
            archive = tarfile.TarFile(fileobj=file)
            while found := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                refuse_past_limits(root / shard, counted := counted + 1, 0, size, size)
                if archive.offset >= end:
                    raise tarfile.ReadError("its end mark is missing")
                if not found.isdir():
                    locator = f"{found.offset_data} {method} {found.offset} {archive.offset - found.offset} {shard}"
                    yield Member(found.name, found.size if found.isfile() and not found.issparse() else -1, locator)
            file.seek(archive.offset)
            if file.read(min(end - archive.offset, 2**16)).strip(b"\0"):
                raise tarfile.ReadError("a header is damaged")
        except _DAMAGE as error:
            raise _damaged(f"{root / shard}, {outer.name}", error) from None


def is_tar_in_tar(name: str, member: Member) -> bool:
    return name.lower().endswith(".tar") and member.size > 0 and member.locator.split()[1] in (_IN_PLACE, _UNPACKED)


def _damaged(place: object, error: Exception) -> UserError:
    return UserError(f"{place}: the archive is damaged or cut short ({one_line(error)}); copy it again.")


def declared_members(path: Location, size: int) -> int:
    """From the zip's last record, so that too many are refused before their directory is read."""
    tail = storage.read_range(path, max(size - 2**17, 0), 2**17)
    end = tail.rfind(b"PK\x05\x06")
    if end >= 76 and tail.startswith(b"PK\x06\x06", end - 76):
        return int(struct.unpack_from("<Q", tail, end - 76 + 32)[0])
    return int(struct.unpack_from("<H", tail, end + 10)[0]) if end >= 0 else 0


def _zip_name(found: zipfile.ZipInfo, encoding: str | None) -> str:
    """A name that is not marked as UTF-8 often is UTF-8 all the same. The format's own default is cp437."""
    if found.flag_bits & 0x800 or found.filename.isascii():
        return found.filename
    return found.filename.encode("cp437").decode(encoding or "utf-8", "surrogateescape")


def zip_members(path: Location, shard: str, encoding: str | None) -> Iterator[Member]:
    size = storage.size_of(path)
    try:
        refuse_past_limits(path, declared_members(path, size), 0, size, size)
        with storage.open_file(path) as file, zipfile.ZipFile(file) as archive:
            listed = archive.infolist()
    except (*_DAMAGE, NotImplementedError, UnicodeError) as error:
        raise _damaged(path, error) from None
    refuse_past_limits(path, len(listed), sum(found.file_size for found in listed), size, size)
    for found in listed:
        if found.flag_bits & 1 or found.compress_type not in (0, 8, 12, 14):
            raise UserError(f"{path}: {found.filename} is encrypted, or packed by a rare method; unpack the archive.")
        if not found.is_dir():
            is_link = found.external_attr >> 28 == 0o12
            locator = f"{found.header_offset} {found.compress_type} {found.compress_size} {found.CRC} {shard}"
            yield Member(_zip_name(found, encoding), -1 if is_link else found.file_size, locator)


def list_members(source: Source, root: Location, shard: str) -> Iterator[Member]:
    if storage.read_range(root / shard, 0, 4) in (b"PK\x03\x04", b"PK\x05\x06") or shard.lower().endswith(".zip"):
        return zip_members(root / shard, shard, source.text_encoding)
    return tar_members(root / shard, shard, copy_of(source, shard) if source.copy else None)


def file_and_offset(source: Source, root: Location, locator: str) -> tuple[Location, int]:
    """Where a member lies: in the shard, or in its unpacked copy."""
    offset, method, _, _, shard = locator.split(" ", 4)
    return copy_of(source, shard) if method == _UNPACKED else root / shard, int(offset)


def stretch_of(locator: str) -> tuple[int, int]:
    _, _, start, length, _ = locator.split(" ", 4)
    return int(start), int(length)


def with_neighbours(locator: str, neighbours: list[str]) -> str:
    """The locator, with a stretch that also covers those of the other members which adjoin it in the tar."""
    offset, method, _, _, shard = locator.split(" ", 4)
    (start, length), others = stretch_of(locator), sorted(map(stretch_of, neighbours))
    for first, size in (*others, *reversed(others)):
        if first + size == start or first == start + length:
            start, length = min(start, first), length + size
    return f"{offset} {method} {start} {length} {shard}"


def read_member(
    source: Source, root: Location, locator: str, size: int, stamp: int | None = None, most: int = MAX_FILE_BYTES
) -> bytes:
    (path, offset), (_, method, packed, checksum, _) = file_and_offset(source, root, locator), locator.split(" ", 4)
    if method in (_IN_PLACE, _UNPACKED):
        return storage.read_range(path, offset, min(size, most), stamp if method == _IN_PLACE else None)
    found = zipfile.ZipInfo()
    found.compress_type, found.compress_size, found.CRC, found.file_size = int(method), int(packed), int(checksum), size
    with storage.open_file(path, stamp, int(packed) + 1024) as file:
        try:
            file.seek(offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
            return zipfile.ZipExtFile(file, "r", found).read(min(size, most))
        except _DAMAGE as error:
            raise BrokenImageError(f"damaged in the zip archive ({one_line(error)})") from None


def text_reader(source: Source, root: Location, members: dict[str, Member]) -> Callable[..., bytes]:
    """Reads labels and metadata by name, or their start. Unlike a picture, such a member cannot be quarantined."""

    def read(name: str, most: int = MAX_FILE_BYTES) -> bytes:
        try:
            if members[name].size < 0 or members[name].size > most >= MAX_FILE_BYTES:
                raise BrokenImageError("a link, or past the limit of 1 GiB")
            return read_member(source, root, members[name].locator, members[name].size, most=most)
        except BrokenImageError as error:
            raise UserError(f"{source.path}: {name} is {error}.") from None

    return read


@contextmanager
def open_members(source: Source) -> Iterator[Read]:
    def read(entry: Entry) -> bytes:
        refuse_unreadable(entry)
        return read_member(source, root, entry.locator, entry.size, entry.mtime_ns)

    root = root_of(source.location)
    yield read
