"""What is known of an HDF5 file before it is read: `contents.json`, written with the file or by inspecting it."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from feedbench.files import read_json, write_json


@dataclass(frozen=True)
class Contents:
    layout: str
    codec: str
    level: int | None
    chunk_rows: int | str
    count: int
    shape: list[int]
    """Of one sample."""
    dtype: str
    label_bytes: int
    origin: str
    """Where the samples come from, in a few words; empty for all of the user's arrays."""
    share: float = 1
    """The part of the real dataset that the file holds."""
    first: int = 0
    """The number in the name of the first sample's node."""
    chunks: list[int] | None = None
    file_bytes: int | None = None
    write_s: float | None = None
    status: str = "ok"

    @property
    def sample_bytes(self) -> int:
        """Of one array and its label, decoded."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize + self.label_bytes

    @property
    def rows_per_chunk(self) -> int:
        return self.chunks[0] if self.chunks and self.layout == "single_array" else 1

    @property
    def description(self) -> str:
        """Files with the same description are ranked together."""
        text = f"{self.count:,} samples of {' × '.join(map(str, self.shape)) or 1} {self.dtype}"
        return f"{text} ({self.origin})" if self.origin else text

    def save(self, folder: Path) -> None:
        write_json(folder / "contents.json", asdict(self))


def read_contents(folder: Path) -> Contents:
    return Contents(**read_json(folder / "contents.json"))
