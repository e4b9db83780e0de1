"""The study's calls in PyTables."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tables

from feedbench.errors import UserError
from feedbench.studies.layouts.libraries import Chunks, Node

# It warns of groups above 16,384 children, whose cost is what the study measures.
warnings.filterwarnings("ignore", category=tables.PerformanceWarning)


class PyTables:
    def create(self, path: Path, attributes: bool) -> Node:
        return tables.open_file(str(path), "w", pytables_sys_attrs=attributes)

    def add_group(self, parent: Node, name: str) -> Node:
        return tables.Group(parent.root if isinstance(parent, tables.File) else parent, name, new=True)

    def filters(self, codec: str, level: int | None, shuffle: bool) -> Any:
        if codec == "none":
            return None
        # PyTables would fall back to zlib with only a warning.
        if codec not in tables.filters.all_complibs or tables.which_lib_version(codec.partition(":")[0]) is None:
            raise UserError(f"this build of PyTables lacks {codec}; install one that has it, such as conda-forge's.")
        return tables.Filters(level, codec, shuffle=shuffle)

    def add_array(self, parent: Node, name: str, values: np.ndarray, filters: Any, chunks: Chunks) -> Node:
        if filters is None and chunks is None:
            return parent._v_file.create_array(parent, name, obj=values)
        return parent._v_file.create_carray(parent, name, obj=values, filters=filters, chunkshape=chunks)

    def chunks(self, array: Node) -> Chunks:
        return array.chunkshape and tuple(map(int, array.chunkshape))

    def own_cache_bytes(self) -> int:
        return int(tables.parameters.CHUNK_CACHE_SIZE)

    def open(self, path: Path, cache_bytes: int) -> Node:
        return tables.open_file(str(path), "r", chunk_cache_size=cache_bytes)

    def at(self, file: Node, path: str) -> Node:
        return file.get_node(path)

    def below(self, group: Node, path: str) -> Node:
        return group._v_file.get_node(group, path)

    def read(self, array: Node) -> Any:
        return array.read()

    def rows(self, array: Node) -> Iterator[Any]:
        return iter(array.iterrows())

    def rows_per_buffer(self, array: Node) -> int:
        return int(array.nrowsinbuf)

    def children(self, group: Node) -> Iterator[Node]:
        return iter(group._v_file.iter_nodes(group))

    def walk(self, group: Node, visit: Callable[[Node], None]) -> None:
        for node in group._v_file.walk_nodes(group, "Leaf"):
            visit(node)

    def path_of(self, node: Node) -> str:
        return str(node._v_pathname)
