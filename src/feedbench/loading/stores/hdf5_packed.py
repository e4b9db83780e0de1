"""HDF5 with one contiguous byte array: image file i is `data[offsets[i]:offsets[i + 1]]`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from feedbench.loading.stores.hdf5 import create_file, open_file
from feedbench.loading.stores.locks import LIBRARY_LOCK
from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard, as_array


class PackedHdf5Store(RandomAccessStore):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        offsets = np.concatenate([[0], np.cumsum(shard.catalogue["nbytes"])])
        with create_file(shard.path) as file:
            file["offsets"] = offsets
            file["labels"] = shard.catalogue["class_id"]
            file["indices"] = shard.catalogue["index"]
            data = file.create_dataset("data", (offsets[-1],), np.uint8)
            for start, content in zip(offsets[:-1].tolist(), contents, strict=True):
                data[start : start + len(content)] = as_array(content)

    def extents(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        with LIBRARY_LOCK, open_file(shard.path, shard.options) as file:
            offsets = file["offsets"][()] + file["data"].id.get_offset()
        return offsets[:-1], offsets[1:]

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        if mapped:
            with self.open_extents(shard) as direct:
                yield direct
            return
        with open_file(shard.path, shard.options) as file:
            offsets, data = file["offsets"][()], file["data"]

            def read(position: int) -> np.ndarray:
                with LIBRARY_LOCK:
                    content: np.ndarray = data[offsets[position] : offsets[position + 1]]
                return content

            yield read

    def labels(self, shard: Shard) -> list[int]:
        with open_file(shard.path, shard.options) as file:
            return list(file["labels"][()])


STORE = PackedHdf5Store()
