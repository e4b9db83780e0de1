"""HDF5 with a dataset per image, under its relative path: an image file's bytes, or pixels of shape (h, w, 3)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from feedbench.loading.stores.locks import LIBRARY_LOCK
from feedbench.loading.stores.protocol import RAW, Catalogue, RandomAccessStore, Read, Shard, as_array, raw_pixels

# HDF5 counts what it caches by its size on disk, which is a tenth of that in memory. Its default grows to 32 MiB.
_METADATA_BYTES = 2**16


def create_file(path: Path) -> h5py.File:
    # SWMR needs the format of HDF5 1.10. Locking fails on some network file systems, and no file has two writers.
    return h5py.File(path, "w", libver="v110", locking=False)


def open_file(path: Path, options: Mapping[str, Any]) -> h5py.File:
    return h5py.File(path, "r", swmr=options.get("swmr", False), rdcc_nbytes=options.get("chunk_cache"), locking=False)


class Hdf5Store(RandomAccessStore):
    def keys(self, catalogue: Catalogue, classes: Sequence[str]) -> list[str]:
        keys: dict[str, None] = {}
        for index, path in zip(catalogue["index"].tolist(), catalogue["path"].tolist(), strict=True):
            key = "/".join(part for part in path.decode().split("/") if part not in ("", "."))
            # A table of paths may name one file twice.
            keys[f"{key}#{index}" if key in keys else key] = None
        return list(keys)

    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        compression = shard.options.get("compression") or "none"
        rows = shard.catalogue
        with create_file(shard.path) as file:
            for place, (key, content) in enumerate(zip(shard.texts("key"), contents, strict=True)):
                data = as_array(content)
                if rows["format"][place] == RAW.encode():
                    data = raw_pixels(data, int(rows["width"][place]), int(rows["height"][place]))
                # A picture is always read whole, so it is one chunk.
                filters = {} if compression == "none" else {"compression": compression, "chunks": data.shape}
                file.create_dataset(key, data=data, **filters).attrs["label"] = rows["class_id"][place]

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        keys = shard.catalogue["key"]
        with open_file(shard.path, shard.options) as file:
            cache = file.id.get_mdc_config()
            cache.set_initial_size = True
            cache.initial_size = cache.min_size = cache.max_size = _METADATA_BYTES
            file.id.set_mdc_config(cache)

            def read(position: int) -> np.ndarray:
                with LIBRARY_LOCK:
                    content: np.ndarray = file[bytes(keys[position])][()].reshape(-1)
                return content

            yield read

    def labels(self, shard: Shard) -> list[int]:
        with open_file(shard.path, shard.options) as file:
            return [int(file[key].attrs["label"]) for key in shard.texts("key")]


STORE = Hdf5Store()
