"""Where stored samples lie, in the form in which the kernel reads them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SLOT_SHARE = 0.036
_NO_SLOT = (0, -1)


@dataclass(frozen=True)
class Spans:
    """`files` and `uncached` hold for all the samples, or have a value for each."""

    addresses: np.ndarray
    lengths: np.ndarray
    """Whoever makes these vouches that each range lies within readable memory."""
    owner: object
    """Keeps that memory alive."""
    files: bool | np.ndarray = False
    """Each address is that of a path which ends in a zero byte, and the sample is that whole file."""
    uncached: bool | np.ndarray = False
    """The memory maps a file with no read-ahead, so each sample is asked for as a whole before it is touched."""
    slots: np.ndarray | None = None
    """For each sample, the address and the capacity of writable memory for the entry points of a JPEG file. The kernel
    fills and checks them. Until it has, it decodes the file to its end, and so finds damage anywhere in it."""

    def __getitem__(self, part: slice | np.ndarray) -> "Spans":
        files, uncached = (each[part] if isinstance(each, np.ndarray) else each for each in (self.files, self.uncached))
        slots = None if self.slots is None else self.slots[part]
        return Spans(self.addresses[part], self.lengths[part], self.owner, files, uncached, slots)

    def table(self) -> np.ndarray:
        """A row for each sample, which kernel.h calls a Location."""
        rows = np.empty((len(self.addresses), 6), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3] = self.addresses, self.lengths, self.files, self.uncached
        rows[:, 4:] = _NO_SLOT if self.slots is None else self.slots
        return rows


def concatenate(parts: Sequence[Spans]) -> Spans:
    rows = np.concatenate([part.table() for part in parts])
    return Spans(rows[:, 0], rows[:, 1], [part.owner for part in parts], rows[:, 2], rows[:, 3], rows[:, 4:])


def spans_of(contents: Sequence[np.ndarray]) -> Spans:
    """For contiguous arrays."""
    addresses = np.array([each.__array_interface__["data"][0] for each in contents], np.int64)
    return Spans(addresses, np.array([each.nbytes for each in contents], np.int64), contents)


def spans_of_paths(paths: Sequence[str | bytes | os.PathLike[str]] | np.ndarray) -> Spans:
    names = paths if isinstance(paths, np.ndarray) else np.array([os.fsencode(path) for path in paths], np.bytes_)
    padded = names.astype(f"S{names.itemsize + 1}")
    addresses = padded.ctypes.data + padded.itemsize * np.arange(len(padded))
    return Spans(addresses, np.zeros_like(addresses), padded, files=True)


def slot_bytes(file_bytes: np.ndarray) -> np.ndarray:
    """The capacity to give each file's slot. An entry point takes 8 bytes."""
    return (np.asarray(file_bytes) * SLOT_SHARE).astype(np.int64) // 8 * 8
