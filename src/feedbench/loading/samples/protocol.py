"""What an engine needs to know of a dataset. A position counts through its samples, from 0."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.pixels.spans import Spans
from feedbench.loading.samples.targets import Boxes
from feedbench.loading.stores import Access

FOREIGN = -1
"""In place of the kernel's number for a format that it does not decode, such as WebP."""


class DoubtfulPictureError(UserError):
    """From `Samples.unreadable`, where `Samples.decode` has the last word on a picture that the kernel refuses."""


@dataclass(frozen=True)
class Pictures:
    """One picture of each of some samples, as the kernel takes them."""

    rows: np.ndarray
    """For each, the kernel's number for its format, its upright width and height, and its EXIF orientation."""
    spans: Spans | None
    """Where they lie, if the kernel can read them by itself."""

    def __getitem__(self, part: slice) -> "Pictures":
        return Pictures(self.rows[part], self.spans and self.spans[part])

    @property
    def native(self) -> bool:
        """The kernel can read and decode all of them by itself."""
        return self.spans is not None and FOREIGN not in self.rows[:, 0].tolist()


class Samples(ABC):
    """It can be pickled, and each process opens what it reads."""

    source: str
    """Where they come from, for messages."""
    classes: list[str]
    indices: np.ndarray
    """Each one's row in the manifest."""
    labels: np.ndarray
    access: tuple[Access, ...] = ("indexed",)
    """The ways in which they can be read, with the best first."""
    forkable = True
    """They can be read in a process that was forked after some were read."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def streams(self) -> bool:
        """They are quick to read only in their own order, a block at a time."""
        return self.access[0] in ("stream", "litdata")

    @property
    def fetched_bytes(self) -> int:
        """What has been downloaded for them."""
        return 0

    @property
    def decoded_in_python(self) -> int:
        """About how many of a leaf's pictures the kernel cannot decode, where nothing was measured on them."""
        return 0

    def leaves(self) -> list["Samples"]:
        """The exports and lists of files that they are made of."""
        return [self]

    def block_edges(self) -> np.ndarray:
        """The first position of each block, and then the number of samples."""
        return np.array([0, len(self)])

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The same for a copy of these samples, and another for any others."""

    @abstractmethod
    def paths(self, positions: np.ndarray) -> list[str]:
        """In the source."""

    def sample_files(self, positions: np.ndarray) -> list[str]:
        """The absolute path of each one that is read in place, and nothing for the others."""
        return [""] * len(positions)

    @abstractmethod
    def pictures(self, positions: np.ndarray, mapped: bool) -> Pictures:
        """It may have to read their headers. `mapped` allows reading past the container's own library."""

    @abstractmethod
    def read(self, positions: np.ndarray, mapped: bool) -> Iterator[np.ndarray]:
        """The bytes of each, for pictures that have no spans. Thread-safe."""

    @abstractmethod
    def decode(self, position: int, content: np.ndarray, shrink: int = 1) -> np.ndarray:
        """The RGB pixels, without the kernel. Only a JPEG file can be shrunk, by 2, 4 or 8."""

    @abstractmethod
    def unreadable(self, position: int, cause: str) -> UserError:
        """The error that names this sample's file."""

    def picture_info(self, position: int) -> dict[Any, Any]:
        """Pillow's `info`, for Python steps. It is empty where what it tells, such as a rotation, is already done."""
        return {}

    @property
    def moving(self) -> Sequence[str]:
        """Those of the fields `targets.MOVING` that they have."""
        return ()

    @property
    def box_classes(self) -> Sequence[str]:
        return ()

    def masks(self, positions: np.ndarray, pictures: Pictures) -> Iterator[np.ndarray]:
        """Each upright, at its picture's size: its stored bytes, or else its rows and columns. Thread-safe."""
        raise KeyError("mask")

    def boxes(self, positions: np.ndarray, pictures: Pictures) -> Boxes:
        """In the pixels of these pictures."""
        raise KeyError("boxes")

    @property
    def columns(self) -> Sequence[str]:
        """The names of the fields that are kept beside the pictures."""
        return ()

    def column(self, name: str, positions: np.ndarray) -> Any:
        """An array with a row for each sample, or a list with an array or a Python value for each."""
        raise KeyError(name)

    def source_scales(self, positions: np.ndarray) -> np.ndarray:
        """How many of the source's pixels lie across and down a stored one, of shape (samples, 2)."""
        return np.ones((len(positions), 2))

    @abstractmethod
    def files(self) -> list[Path]:
        """All that is read."""

    def check(self, rank: int, world_size: int) -> bool:
        """Refuses damaged files before an epoch. True if some were replaced, and so must be opened again."""
        return False

    def changed(self, positions: np.ndarray) -> bool:
        """The same after these were read. If it is True, what was read may be wrong, and must be read again."""
        return False

    def check_one(self, position: int) -> None:
        """Before a single read, for a Dataset, which knows no epochs."""
        if self.changed(np.array([position])):
            self.close()

    def close(self) -> None:  # noqa: B027
        """Closes the files. They are opened again when they are read."""
