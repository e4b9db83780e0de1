"""The study's calls in h5py."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from feedbench.studies.layouts.libraries import Chunks, Node


class H5py:
    def create(self, path: Path, attributes: bool) -> Node:
        return h5py.File(path, "w")

    def add_group(self, parent: Node, name: str) -> Node:
        return parent.create_group(name)

    def filters(self, codec: str, level: int | None, shuffle: bool) -> Any:
        if codec == "none":
            return None
        if codec.startswith("blosc"):
            # hdf5plugin's default is LZ4. BloscLZ is PyTables', so that one name means one codec.
            options: Any = {"cname": codec.partition(":")[2] or "blosclz", "clevel": level, "shuffle": int(shuffle)}
            return dict(hdf5plugin.Blosc(**options))
        return {"compression": codec, "compression_opts": level, "shuffle": shuffle}

    def add_array(self, parent: Node, name: str, values: np.ndarray, filters: Any, chunks: Chunks) -> Node:
        return parent.create_dataset(name, data=values, chunks=chunks, **(filters or {}))

    def chunks(self, array: Node) -> Chunks:
        return array.chunks and tuple(array.chunks)

    def own_cache_bytes(self) -> int:
        return int(h5py.h5p.create(h5py.h5p.FILE_ACCESS).get_cache()[2])

    def open(self, path: Path, cache_bytes: int) -> Node:
        return h5py.File(path, "r", rdcc_nbytes=cache_bytes)

    def at(self, file: Node, path: str) -> Node:
        return file[path]

    def below(self, group: Node, path: str) -> Node:
        return group[path]

    def read(self, array: Node) -> Any:
        return array[()]

    def rows(self, array: Node) -> Iterator[Any]:
        return iter(array)

    def rows_per_buffer(self, array: Node) -> int:
        return 1

    def children(self, group: Node) -> Iterator[Node]:
        return iter(group.values())

    def walk(self, group: Node, visit: Callable[[Node], None]) -> None:
        group.visititems(lambda _, node: visit(node) if isinstance(node, h5py.Dataset) else None)

    def path_of(self, node: Node) -> str:
        return str(node.name)
