"""What a store is: a way to write a shard of image files, and to read it back."""

import ctypes
import mmap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

RAW = "ppm"
"""Raw pixels travel as a binary PPM file, which any image library opens and whose tail is the pixel array."""

_FETCH_BYTES = 2**17

Catalogue = Mapping[str, np.ndarray]
"""A row per sample: `index`, `class_id`, `width`, `height`, `nbytes`, and as UTF-8 `format`, `path` and `key`."""


@dataclass(frozen=True)
class Shard:
    path: Path
    catalogue: Catalogue
    classes: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keys under `loaders.hdf5`, and `uncached`, which is set where the dataset will not stay in memory."""

    def __len__(self) -> int:
        return len(self.catalogue["index"])

    def texts(self, column: str) -> list[str]:
        return [text.decode() for text in self.catalogue[column].tolist()]


class Read(Protocol):
    def __call__(self, position: int, /) -> np.ndarray:
        """A flat uint8 array: the image file or, for raw pixels, anything that ends with them. Thread-safe."""


class Store(ABC):
    def location(self, folder: Path, split: str, name: str) -> Path:
        return folder / name

    def keys(self, catalogue: Catalogue, classes: Sequence[str]) -> list[str]:
        """Each sample's name in the container, if it goes by names."""
        return [""] * len(catalogue["index"])

    def files(self, shard: Shard) -> list[Path]:
        return [shard.path]

    def fixed_bytes(self, shard: Shard) -> int:
        """The part of a written shard's size that does not grow with the dataset."""
        return 0

    @abstractmethod
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        """`contents` has an image file for each row of the catalogue, and must not be held whole."""

    @abstractmethod
    def stream(self, shard: Shard, start: int, stop: int) -> Iterator[tuple[np.ndarray, int]]:
        """The content and the label, as the container has them, of each position in the range."""

    def block_samples(self, shard_samples: int) -> int:
        """How many samples lie between the places at which a stream can start without reading what is before."""
        return shard_samples


class RandomAccessStore(Store):
    @abstractmethod
    def open(self, shard: Shard, mapped: bool) -> AbstractContextManager[Read]:
        """`mapped` allows reading through a memory map in place of the container's own library."""

    @abstractmethod
    def labels(self, shard: Shard) -> Sequence[int]:
        """As the container has them."""

    def stream(self, shard: Shard, start: int, stop: int) -> Iterator[tuple[np.ndarray, int]]:
        labels = self.labels(shard)
        with self.open(shard, mapped=False) as read:
            for position in range(start, stop):
                yield read(position), labels[position]


def raw_header(width: int, height: int) -> bytes:
    return b"P6\n%d %d\n255\n" % (width, height)


def to_raw(pixels: np.ndarray) -> bytes:
    return raw_header(pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def raw_pixels(content: np.ndarray, width: int, height: int) -> np.ndarray:
    return content[-3 * width * height :].reshape(height, width, 3)


def as_array(content: Any) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def map_file(path: Path, advice: int = mmap.MADV_NORMAL) -> np.ndarray:
    """The map closes when the last view of it is dropped."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapped.madvise(advice)
    return as_array(mapped)


def mapped_reader(shard: Shard, starts: np.ndarray, stops: np.ndarray) -> Read:
    """Reads those ranges of the shard's file without a copy."""
    if not shard.options.get("uncached"):
        whole = map_file(shard.path)
        return lambda position: whole[starts[position] : stops[position]]
    # The kernel's own read-ahead fetches the neighbours too. In a small sample they are all wanted soon, which
    # flatters it; in a dataset larger than memory they are evicted unread.
    whole, advise = map_file(shard.path, mmap.MADV_RANDOM), ctypes.CDLL(None).madvise
    advise.argtypes, address = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int), whole.ctypes.data

    def read(position: int) -> np.ndarray:
        start, stop = int(starts[position]), int(stops[position])
        # One call fetches no more than the disk's read-ahead size.
        for first in range(start - start % mmap.PAGESIZE, stop, _FETCH_BYTES):
            advise(address + first, min(_FETCH_BYTES, stop - first), mmap.MADV_WILLNEED)
        return whole[start:stop]

    return read
