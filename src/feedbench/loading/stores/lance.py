"""Lance: a dataset for each split, with the columns `image` (the file's bytes), `label` and `index`."""

import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from feedbench.files import files_under
from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard, Stream, as_array

# Once imported, Lance warns at every fork of the process, also of one that never reads from it.
warnings.filterwarnings("ignore", "lance is not fork-safe")

_ROWS_AT_ONCE, _FILE_BYTES = 64, 2**31
# Image files do not compress, and Lance would try it on each large value.
_IMAGE = pa.field("image", pa.large_binary(), metadata={"lance-encoding:compression": "none"})
_SCHEMA = pa.schema([_IMAGE, ("label", pa.int64()), ("index", pa.int64())])


class _Rows:
    def __init__(self, path: Path) -> None:
        self._dataset = lance.dataset(str(path))

    def many(self, positions: Sequence[int]) -> list[np.ndarray]:
        images = self._dataset.take(positions, columns=["image"])["image"]
        return [as_array(image.as_buffer()) for image in images]

    def __call__(self, position: int, /) -> np.ndarray:
        return self.many([position])[0]


class LanceStore(RandomAccessStore):
    def files(self, shard: Shard) -> list[Path]:
        return sorted(files_under(shard.path))

    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        waiting = iter(contents)

        def batches() -> Iterator[pa.RecordBatch]:
            for start in range(0, len(shard), _ROWS_AT_ONCE):
                numbers = (shard.catalogue[name][start : start + _ROWS_AT_ONCE] for name in ("class_id", "index"))
                yield pa.record_batch([list(islice(waiting, _ROWS_AT_ONCE)), *numbers], schema=_SCHEMA)

        shutil.rmtree(shard.path, ignore_errors=True)
        lance.write_dataset(batches(), str(shard.path), _SCHEMA, max_bytes_per_file=_FILE_BYTES)

    def open(self, shard: Shard, mapped: bool) -> AbstractContextManager[Read]:
        return nullcontext(_Rows(shard.path))

    def labels(self, shard: Shard) -> list[int]:
        return list(lance.dataset(str(shard.path)).to_table(["label"])["label"].to_pylist())

    def stream(self, shard: Shard, start: int, stop: int) -> Stream:
        rows, labels = _Rows(shard.path), self.labels(shard)
        for first in range(start, stop, _ROWS_AT_ONCE):
            last = min(first + _ROWS_AT_ONCE, stop)
            yield from zip(rows.many(list(range(first, last))), labels[first:last], strict=True)


STORE = LanceStore()
