"""What a store is: a way to write a shard of image files, and to read it back."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from feedbench.loading.stores.locks import fork_safe_lock
from feedbench.loading.stores.mapping import reading_ranges

RAW = "ppm"
"""Raw pixels travel as a binary PPM file, which any image library opens and whose tail is the pixel array."""

Catalogue = Mapping[str, np.ndarray]
"""A row per sample: `index`, `class_id`, `width`, `height`, `nbytes`, and as UTF-8 `format`, `path` and `key`.

The sizes are upright. From version 2 on, `orientation` has the EXIF turn that a JPEG file still needs."""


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


Stream = Generator[tuple[np.ndarray, int], None, None]


class Read(Protocol):
    def __call__(self, position: int, /) -> np.ndarray:
        """A flat uint8 array: the image file or, for raw pixels, anything that ends with them. Thread-safe."""


class Store(ABC):
    seek_samples = 1
    """A stream reads this many samples at a time, so within them it is quicker to go on than to start anew."""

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
    def stream(self, shard: Shard, start: int, stop: int) -> Stream:
        """The content and the label, as the container has them, of each position in the range."""

    def block_samples(self, shard_samples: int) -> int:
        """How many neighbours a shuffled stream keeps together."""
        return shard_samples

    def open(self, shard: Shard, mapped: bool) -> AbstractContextManager[Read]:
        """`mapped` allows reading by its `extents`, in place of the container's own library."""
        return closing(_Cursor(self, shard))

    def extents(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """Where each sample starts and stops in the file, for a store whose kind is `contiguous`."""
        raise NotImplementedError

    def open_extents(self, shard: Shard) -> AbstractContextManager[Read]:
        return reading_ranges(shard.path, *self.extents(shard), bool(shard.options.get("uncached")))


class _Cursor:
    """Reads a stream by position, which is quick as long as the positions follow each other."""

    def __init__(self, store: Store, shard: Shard) -> None:
        self._store, self._shard, self._lock = store, shard, fork_safe_lock()
        self._stream: Stream | None = None
        self._next = 0

    def __call__(self, position: int, /) -> np.ndarray:
        with self._lock:
            step, stream = self._store.seek_samples, self._stream
            if stream is None or position < self._next or position // step > self._next // step:
                self.close()
                stream, self._next = self._store.stream(self._shard, position, len(self._shard)), position
            self._stream = None  # A stream that fails is not used again.
            for place, (content, _) in enumerate(stream, self._next):
                if place == position:
                    self._stream, self._next = stream, position + 1
                    return content
        raise ValueError("the shard ends before its catalogue does")

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()


class RandomAccessStore(Store):
    @abstractmethod
    def open(self, shard: Shard, mapped: bool) -> AbstractContextManager[Read]: ...

    @abstractmethod
    def labels(self, shard: Shard) -> Sequence[int]:
        """As the container has them."""

    def stream(self, shard: Shard, start: int, stop: int) -> Stream:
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
