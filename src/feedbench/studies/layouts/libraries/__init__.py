"""The few calls in which PyTables and h5py differ. A process imports only the library that it measures."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

Node = Any
Chunks = tuple[int, ...] | None


class Library(Protocol):
    def create(self, path: Path, attributes: bool) -> Node:
        """A new file, which is a context manager. `attributes` allows the library's own on each node."""

    def add_group(self, parent: Node, name: str) -> Node: ...

    def filters(self, codec: str, level: int | None, shuffle: bool) -> Any:
        """What `add_array` needs for the codec; None for no codec. Raises UserError if this build lacks it."""

    def add_array(self, parent: Node, name: str, values: np.ndarray, filters: Any, chunks: Chunks) -> Node:
        """Without `chunks`, the library chooses them if there are filters, and else stores the array in one piece."""

    def chunks(self, array: Node) -> Chunks: ...

    def own_cache_bytes(self) -> int:
        """The default size of the chunk cache."""

    def open(self, path: Path, cache_bytes: int) -> Node: ...

    def at(self, file: Node, path: str) -> Node: ...

    def below(self, group: Node, path: str) -> Node: ...

    def read(self, array: Node) -> Any: ...

    def rows(self, array: Node) -> Iterator[Any]: ...

    def rows_per_buffer(self, array: Node) -> int:
        """How many rows `rows` reads at once."""

    def children(self, group: Node) -> Iterator[Node]: ...

    def walk(self, group: Node, visit: Callable[[Node], None]) -> None:
        """Visits every array at any depth."""

    def path_of(self, node: Node) -> str: ...


def _pytables() -> Library:
    from feedbench.studies.layouts.libraries.with_pytables import PyTables

    return PyTables()


def _h5py() -> Library:
    from feedbench.studies.layouts.libraries.with_h5py import H5py

    return H5py()


def load_library(name: str) -> Library:
    return {"pytables": _pytables, "h5py": _h5py}[name]()
