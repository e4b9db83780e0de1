"""The arrays of an .npz file, mapped so that only what is read takes memory, and all ranks and workers share it."""

import io
import math
import struct
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.loading.stores.mapping import FAULTS, map_file

_ZIP_HEADER = struct.Struct("<26xHH")
_MOST_HEADER_BYTES = 4096
# A process may have about 65,000 maps.
_LEAST_MAPPED_BYTES = 2**16


class MappedArrays(Mapping[str, np.ndarray]):
    """For a file written by `np.savez`, which does not compress."""

    def __init__(self, path: Path, mapped: bool = True) -> None:
        self.path, self._mapped = path, mapped
        self._open()

    def _open(self) -> None:
        path, faults = self.path, FAULTS.value
        with zipfile.ZipFile(path) as archive:
            self._offsets = {each.filename.removesuffix(".npy"): each.header_offset for each in archive.infolist()}
        small = not self._mapped or path.stat().st_size < _LEAST_MAPPED_BYTES
        self._whole = np.frombuffer(path.read_bytes(), np.uint8) if small else map_file(path)
        self._arrays: dict[str, np.ndarray] = {}
        self._faults = faults

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self._mapped)

    def __getitem__(self, name: str) -> np.ndarray:
        if self._faults != FAULTS.value:
            self._open()
        if (array := self._arrays.get(name)) is None:
            start = self._offsets[name]
            start += _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(self._whole.data, start))
            header = io.BytesIO(self._whole[start : start + _MOST_HEADER_BYTES].tobytes())
            np.lib.format.read_magic(header)
            shape, _, dtype = np.lib.format.read_array_header_1_0(header)
            flat = np.frombuffer(self._whole, dtype, math.prod(shape), start + header.tell())
            array = self._arrays[name] = flat.reshape(shape)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)
