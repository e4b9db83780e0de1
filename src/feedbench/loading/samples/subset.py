"""Some of other samples. It only maps positions."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.samples.protocol import Pictures, Samples
from feedbench.loading.samples.targets import Boxes
from feedbench.loading.stores import Access


class Subset(Samples):
    def __init__(self, whole: Samples, positions: np.ndarray, classes: Sequence[str] | None = None) -> None:
        """`positions` ascend, so a stream is still read in its order. `classes` numbers the labels anew."""
        self.indices, self.labels, self.classes = whole.indices[positions], whole.labels[positions], whole.classes
        self.source, self.forkable = whole.source, whole.forkable
        self.whole: Samples = whole.whole if isinstance(whole, Subset) else whole
        self.positions: np.ndarray = whole.positions[positions] if isinstance(whole, Subset) else positions
        if classes is not None:
            self.labels, self.classes = relabelled(self.labels, whole.classes, classes), list(classes)

    @property
    def access(self) -> tuple[Access, ...]:  # type: ignore[override]
        return ("stream",) if self.whole.streams else ("indexed",)

    @property
    def fetched_bytes(self) -> int:
        return self.whole.fetched_bytes

    def leaves(self) -> list[Samples]:
        return self.whole.leaves()

    def block_edges(self) -> np.ndarray:
        return np.unique(self.positions.searchsorted(self.whole.block_edges()))

    @cached_property
    def fingerprint(self) -> str:
        chosen = self.positions.tobytes() + self.labels.tobytes()
        return hashlib.sha256(self.whole.fingerprint.encode() + chosen).hexdigest()[:16]

    def paths(self, positions: np.ndarray) -> list[str]:
        return self.whole.paths(self.positions[positions])

    def sample_files(self, positions: np.ndarray) -> list[str]:
        return self.whole.sample_files(self.positions[positions])

    def pictures(self, positions: np.ndarray, mapped: bool) -> Pictures:
        return self.whole.pictures(self.positions[positions], mapped)

    def read(self, positions: np.ndarray, mapped: bool) -> Iterator[np.ndarray]:
        return self.whole.read(self.positions[positions], mapped)

    def decode(self, position: int, content: np.ndarray, shrink: int = 1) -> np.ndarray:
        return self.whole.decode(int(self.positions[position]), content, shrink)

    def unreadable(self, position: int, cause: str) -> UserError:
        return self.whole.unreadable(int(self.positions[position]), cause)

    def picture_info(self, position: int) -> dict[Any, Any]:
        return self.whole.picture_info(int(self.positions[position]))

    @property
    def moving(self) -> Sequence[str]:
        return self.whole.moving

    @property
    def box_classes(self) -> Sequence[str]:
        return self.whole.box_classes

    def masks(self, positions: np.ndarray, pictures: Pictures) -> Iterator[np.ndarray]:
        return self.whole.masks(self.positions[positions], pictures)

    def boxes(self, positions: np.ndarray, pictures: Pictures) -> Boxes:
        return self.whole.boxes(self.positions[positions], pictures)

    @property
    def columns(self) -> Sequence[str]:
        return self.whole.columns

    def column(self, name: str, positions: np.ndarray) -> Any:
        return self.whole.column(name, self.positions[positions])

    def source_scales(self, positions: np.ndarray) -> np.ndarray:
        return self.whole.source_scales(self.positions[positions])

    def files(self) -> list[Path]:
        return self.whole.files()

    def check(self, rank: int, world_size: int) -> bool:
        return self.whole.check(rank, world_size)

    def changed(self, positions: np.ndarray) -> bool:
        return self.whole.changed(self.positions[positions])

    def check_one(self, position: int) -> None:
        self.whole.check_one(int(self.positions[position]))

    def close(self) -> None:
        self.whole.close()


def relabelled(labels: np.ndarray, before: Sequence[str], after: Sequence[str]) -> np.ndarray:
    """By the classes' names. A label without a class, such as -1, stays."""
    numbers = {name: number for number, name in enumerate(after)}
    table = np.array([*(numbers.get(name, -1) for name in before), -1], np.int64)
    return np.where(labels < 0, labels, table[np.maximum(labels, -1)])
