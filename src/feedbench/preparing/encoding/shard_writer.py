"""Packs encoded parts into a store's shards, and reads each shard back before it counts as written."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.stores import STORES, load_store
from feedbench.loading.stores.dataset import ShardEntry, as_texts, checksum, read_catalogue, write_catalogue
from feedbench.loading.stores.protocol import RAW, Shard, as_array, raw_header, to_raw
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.encoding.targets import end_to_end, some_rows
from feedbench.settings import as_plain


class ShardWriter:
    """Takes the samples of the parts in order, a shard at a time."""

    def __init__(self, store: str, parts: Sequence[Path], classes: Sequence[str], options: WriteOptions) -> None:
        self._kind, self._store = STORES[store], load_store(store)
        self._classes, self._options = classes, as_plain(options)
        catalogues = [read_catalogue(part.with_suffix(".npz")) for part in parts]
        self._rows = rows = end_to_end(catalogues)
        self._contents = self._read(parts, catalogues)
        self._taken = 0
        if self._kind.formats:
            for place in np.flatnonzero(~np.isin(rows["format"], as_texts(self._kind.formats))):
                width, height = rows["width"][place], rows["height"][place]
                rows["format"][place] = RAW.encode()
                rows["nbytes"][place] = len(raw_header(width, height)) + 3 * width * height

    @property
    def samples_left(self) -> int:
        return len(self._rows["index"]) - self._taken

    @property
    def bytes_left(self) -> int:
        return int(self._rows["nbytes"][self._taken :].sum())

    def _read(self, parts: Sequence[Path], catalogues: list[dict[str, np.ndarray]]) -> Iterator[bytes]:
        for part, catalogue in zip(parts, catalogues, strict=True):
            columns = (catalogue[name].tolist() for name in ("nbytes", "format", "width", "height"))
            with part.with_suffix(".bin").open("rb") as file:
                for size, form, width, height in zip(*columns, strict=True):
                    content = file.read(size)
                    if len(content) != size:
                        raise OSError(f"{file.name} is cut short")
                    if self._kind.formats and form.decode() not in self._kind.formats:
                        content = to_raw(decode_picture(as_array(content), form, width, height))
                    yield content

    def write(self, folder: Path, split: str, name: str, count: int) -> ShardEntry:
        """Writes the next `count` samples, or those that are left, as the shard `name`."""
        rows = some_rows(self._rows, self._taken, self._taken + count)
        rows["key"] = as_texts(self._store.keys(rows, self._classes))
        path = self._store.location(folder, split, name + self._kind.suffix)
        shard = Shard(path, rows, self._classes, self._options)
        self._taken += len(shard)
        # A store may keep raw pixels without their header.
        tails = np.where(rows["format"] == RAW.encode(), 3 * rows["width"] * rows["height"], rows["nbytes"]).tolist()
        sums: list[int] = []

        def contents() -> Iterator[bytes]:
            for content, tail in zip(islice(self._contents, len(shard)), tails, strict=True):
                sums.append(zlib.crc32(memoryview(content)[-tail:]))
                yield content

        for outdated in self._store.files(shard):
            outdated.unlink(missing_ok=True)  # Another export may share the file, and a job may have it mapped.
        self._store.write(shard, contents())
        stream = self._store.stream(shard, 0, len(shard))
        found = [
            (zlib.crc32(content[-tail:].data), label) for (content, label), tail in zip(stream, tails, strict=False)
        ]
        if len(found) != len(shard) or found != list(zip(sums, rows["class_id"].tolist(), strict=True)):
            raise OSError(f"{path} does not read back as it was written")
        catalogue, files = folder / f"{name}.npz", self._store.files(shard)
        write_catalogue(catalogue, rows)
        size, fixed = sum(file.stat().st_size for file in files), self._store.fixed_bytes(shard)
        return ShardEntry(name, path.name, len(shard), size, fixed, checksum([catalogue, *files]))
