"""Reads .npy, .npz and IDX files, gzipped or not, a block at a time. The format comes from the content."""

import gzip
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.preparing.sources.members import declared_members, refuse_past_limits

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BLOCK_BYTES = 2**24
IDX_NAME = r"[-_.]idx\d[-_.]"
_UNPICKLE = "loading a pickle can run any code, so save plain arrays of one shape with numpy.save"
_DAMAGE = (EOFError, ValueError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, struct.error, tokenize.TokenError)


class NotAnArrayError(UserError):
    """The file is of another kind, which in a folder is no mistake."""


@dataclass(frozen=True)
class StoredArray:
    path: Path
    member: str | None
    """Its name inside an .npz file."""
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    offset: int

    def __str__(self) -> str:
        return _place(self.path, self.member)

    @property
    def name(self) -> str:
        return (self.member or self.path.name).removesuffix(".npy")

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def _place(path: Path, member: str | None) -> str:
    return f'{path}, array "{member.removesuffix(".npy")}"' if member else str(path)


@contextmanager
def _opened(path: Path, member: str | None = None) -> Iterator[Any]:
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            if stream.peek(2)[:2] == b"\x1f\x8b":
                stream = stack.enter_context(gzip.open(stream))
            if member:
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(member))
            yield stream
    except _DAMAGE as error:
        raise UserError(
            f"{_place(path, member)} is damaged or cut short ({one_line(error)}); copy or save it again."
        ) from None


def arrays_in(path: Path) -> list[StoredArray]:
    """Reads only the headers."""
    with _opened(path) as stream:
        if stream.peek(4)[:4] != b"PK\x03\x04":
            return [_header(stream, path, None)]
        refuse_past_limits(path, declared_members(path, size := path.stat().st_size), 0, size, size)
        members = zipfile.ZipFile(stream).namelist()
    if any(name.endswith(".pkl") for name in members):
        raise NotAnArrayError(f"{path} holds a pickle, as torch.save writes, and is refused: {_UNPICKLE}.")
    found = []
    for member in members:
        if member.endswith(".npy") and not Path(member).name.startswith("."):
            with _opened(path, member) as stream:
                found.append(_header(stream, path, member))
    if not found:
        raise NotAnArrayError(f"{path} is an archive without .npy arrays; unpack it, and give the array files.")
    return found


def _header(stream: Any, path: Path, member: str | None) -> StoredArray:
    start, place = stream.peek(8)[:8], _place(path, member)
    if start.startswith(b"\x93NUMPY"):
        first_version = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
        if dtype.hasobject:
            raise UserError(
                f"{place} holds pickled objects, which is how NumPy saves ragged arrays, and is refused: {_UNPICKLE}."
            )
        return StoredArray(path, member, shape, dtype, fortran_order, stream.tell())
    if len(start) == 8 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and start[3]:
        shape = struct.unpack(f">4x{start[3]}I", stream.read(4 + 4 * start[3]))
        return StoredArray(path, member, shape, np.dtype(_IDX_TYPES[start[2]]), False, stream.tell())
    if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise NotAnArrayError(f"{place} is a pickle, and is refused: {_UNPICKLE}.")
    if start.startswith(b"\x89HDF"):
        raise NotAnArrayError(f"{place} is an HDF5 file; give it as layouts.files, to measure it in place.")
    cause = "is not" if start else "is empty, and not"
    raise NotAnArrayError(f"{place} {cause} a .npy, .npz or IDX file; save the arrays with numpy.save.")


def _read_by_columns(stream: Any, array: StoredArray, rows: np.ndarray, values: np.ndarray) -> None:
    """In Fortran order a row is spread over the whole file, which may be larger than the memory."""
    column_bytes, width = array.shape[0] * array.dtype.itemsize, math.prod(array.shape[1:])
    step = max(1, _BLOCK_BYTES // column_bytes)
    stream.seek(array.offset)
    for start in range(0, width, step):
        columns = np.arange(start, min(start + step, width))
        data = stream.read(len(columns) * column_bytes)
        if len(data) < len(columns) * column_bytes:
            return
        block = np.frombuffer(data, array.dtype).reshape(len(columns), -1)
        values.T[np.unravel_index(columns, array.shape[:0:-1])] = block[:, rows]


def _read_by_rows(stream: Any, array: StoredArray, rows: np.ndarray, values: np.ndarray) -> None:
    step = max(1, _BLOCK_BYTES // array.row_bytes)
    for start in (np.unique(rows // step) * step).tolist():
        stop = min(start + step, array.shape[0])
        stream.seek(array.offset + start * array.row_bytes)
        data = stream.read((stop - start) * array.row_bytes)
        if len(data) < (stop - start) * array.row_bytes:
            return
        block = np.frombuffer(data, array.dtype).reshape(-1, *array.shape[1:])
        low, high = np.searchsorted(rows, (start, stop))
        values[low:high] = block[rows[low:high] - start]


def _refuse_other_length(stream: Any, array: StoredArray) -> None:
    stream.seek(array.offset + array.shape[0] * array.row_bytes - 1)
    if (left := len(stream.read(2))) != 1:
        cause = "holds more than" if left else "is cut short of"
        raise UserError(
            f"{array} {cause} the {array.shape[0]:,} rows that its header announces; copy or save it again."
        )


def read_rows(array: StoredArray, rows: np.ndarray) -> np.ndarray:
    """The rows with these ascending numbers, in native byte order. The file's length is checked against its header."""
    values = np.empty((len(rows), *array.shape[1:]), array.dtype.newbyteorder("="))
    read = _read_by_columns if array.fortran_order and len(array.shape) > 1 else _read_by_rows
    with _opened(array.path, array.member) as stream:
        read(stream, array, rows, values)
        _refuse_other_length(stream, array)
    return values


def blocks_of(array: StoredArray) -> Iterator[np.ndarray]:
    """All its rows, in one pass if it is stored by rows."""
    count, step = array.shape[0], max(1, _BLOCK_BYTES // max(array.row_bytes, 1))
    if array.fortran_order:
        yield from (read_rows(array, np.arange(at, min(at + 16 * step, count))) for at in range(0, count, 16 * step))
        return
    with _opened(array.path, array.member) as stream:
        stream.seek(array.offset)
        for start in range(0, count, step):
            rows = min(step, count - start)
            if len(data := stream.read(rows * array.row_bytes)) < rows * array.row_bytes:
                break
            yield np.frombuffer(data, array.dtype).reshape(rows, *array.shape[1:])
        _refuse_other_length(stream, array)
