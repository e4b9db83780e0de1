"""PyTables: a variable-length array `/images` with an image file per row, beside `/labels` and `/indices`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import tables

from feedbench.loading.stores.locks import LIBRARY_LOCK
from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard, as_array


class PyTablesStore(RandomAccessStore):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        with tables.open_file(shard.path, "w") as file:
            file.create_array("/", "labels", shard.catalogue["class_id"], track_times=False)
            file.create_array("/", "indices", shard.catalogue["index"], track_times=False)
            images = file.create_vlarray("/", "images", tables.UInt8Atom(), chunkshape=len(shard), track_times=False)
            for content in contents:
                images.append(as_array(content))

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        with LIBRARY_LOCK:
            file = tables.open_file(shard.path)
            images = file.root.images

        def read(position: int) -> np.ndarray:
            with LIBRARY_LOCK:
                content: np.ndarray = images.read(position, position + 1)[0]
            return content

        try:
            yield read
        finally:
            with LIBRARY_LOCK:
                file.close()

    def labels(self, shard: Shard) -> list[int]:
        with LIBRARY_LOCK, tables.open_file(shard.path) as file:
            return list(file.root.labels.read())


STORE = PyTablesStore()
