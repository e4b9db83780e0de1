"""Where stored samples lie, in the form in which the kernel reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Spans:
    addresses: np.ndarray
    lengths: np.ndarray
    """Whoever makes these vouches that each range lies within readable memory."""
    owner: object
    """Keeps that memory alive."""
    files: bool = False
    """Each address is that of a path which ends in a zero byte, and the sample is that whole file."""
    uncached: bool = False
    """The memory maps a file with no read-ahead, so each sample is asked for as a whole before it is touched."""

    def __getitem__(self, part: slice) -> "Spans":
        return Spans(self.addresses[part], self.lengths[part], self.owner, self.files, self.uncached)


def spans_of(contents: Sequence[np.ndarray]) -> Spans:
    """For contiguous arrays."""
    addresses = np.array([each.__array_interface__["data"][0] for each in contents], np.int64)
    return Spans(addresses, np.array([each.nbytes for each in contents], np.int64), contents)
