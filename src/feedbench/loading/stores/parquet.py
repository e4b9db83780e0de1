"""Parquet, laid out as Hugging Face Datasets does it: `image` (bytes and path), `label` and `index`."""

from collections.abc import Iterable
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.loading.stores.protocol import Shard, Store, Stream, as_array

_ROW_GROUP = 100
_IMAGE = pa.struct([("bytes", pa.large_binary()), ("path", pa.string())])
_SCHEMA = pa.schema([("image", _IMAGE), ("label", pa.int64()), ("index", pa.int64())])


class ParquetStore(Store):
    seek_samples = _ROW_GROUP

    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        images = ({"bytes": each, "path": path} for each, path in zip(contents, shard.texts("path"), strict=True))
        # Image files do not compress, and a dictionary or statistics of them would only cost time.
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": ["label", "index"]}
        with pq.ParquetWriter(str(shard.path), _SCHEMA, **plain) as writer:
            for start in range(0, len(shard), _ROW_GROUP):
                numbers = (shard.catalogue[name][start : start + _ROW_GROUP] for name in ("class_id", "index"))
                writer.write_table(pa.table([list(islice(images, _ROW_GROUP)), *numbers], schema=_SCHEMA))

    def stream(self, shard: Shard, start: int, stop: int) -> Stream:
        with pq.ParquetFile(str(shard.path)) as file:
            for group in range(start // _ROW_GROUP, (stop - 1) // _ROW_GROUP + 1):
                rows = file.read_row_group(group, ["image.bytes", "label"], use_threads=False)
                first = max(start, group * _ROW_GROUP)
                rows = rows.slice(first - group * _ROW_GROUP, stop - first)
                images = (image for chunk in rows["image"].chunks for image in chunk.field("bytes"))
                for image, label in zip(images, rows["label"].to_pylist(), strict=True):
                    yield as_array(image.as_buffer()), label

    def block_samples(self, shard_samples: int) -> int:
        return _ROW_GROUP


STORE = ParquetStore()
