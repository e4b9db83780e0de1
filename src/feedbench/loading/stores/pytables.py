"""PyTables: a variable-length array `/images` with an image file per row, beside `/labels` and `/indices`."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import tables

from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard, as_array

# PyTables releases the GIL inside HDF5, which is not thread-safe, not even across files.
_LOCK = threading.RLock()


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
        with _LOCK:
            file = tables.open_file(shard.path)
            images = file.root.images

        def read(position: int) -> np.ndarray:
            with _LOCK:
                content: np.ndarray = images.read(position, position + 1)[0]
            return content

        try:
            yield read
        finally:
            with _LOCK:
                file.close()

    def labels(self, shard: Shard) -> list[int]:
        with _LOCK, tables.open_file(shard.path) as file:
            return list(file.root.labels.read())


STORE = PyTablesStore()
