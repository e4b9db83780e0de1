"""An FFCV file with the fields `image` and `label`.

It is written here, byte for byte as FFCV's writer does with one worker, because that writer hangs for ever when a
worker raises, leaks shared memory when killed, and cannot be built everywhere. FFCV's own Loader reads it.
"""

import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.stores.protocol import RAW, RandomAccessStore, Read, Shard, map_file, mapped_reader

_HEADER = np.dtype([("version", "<u2"), ("fields", "<u2"), ("page", "<u4"), ("samples", "<u8"), ("table", "<u8")])
_FIELDS = np.array([(2, b"image", b""), (1, b"label", b"")], [("type", "u1"), ("name", "S16"), ("arguments", "S1024")])
_ROW = np.dtype(
    {
        "names": ["raw", "width", "height", "start", "label"],
        "formats": ["u1", "<u2", "<u2", "<u8", "<i8"],
        "offsets": [0, 1, 3, 5, 16],
    }
)
_ALLOCATION = np.dtype([("sample", "<u8"), ("start", "<u8"), ("size", "<u8")])
_ROWS_AT = _HEADER.itemsize + _FIELDS.nbytes
_STOCK_PAGE, _MAX_PAGE, _MAX_SIDE = 2**23, 2**31, 65535


def _whole_pages(size: int, page: int) -> int:
    return -(-size // page) * page


def _tables(whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    header = whole[: _HEADER.itemsize].view(_HEADER)[0]
    rows = whole[_ROWS_AT : _ROWS_AT + int(header["samples"]) * _ROW.itemsize].view(_ROW)
    return rows, whole[int(header["table"]) :].view(_ALLOCATION)


class FfcvStore(RandomAccessStore):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        catalogue, count = shard.catalogue, len(shard)
        raw = catalogue["format"] == RAW.encode()
        sizes = np.where(raw, 3 * catalogue["width"] * catalogue["height"], catalogue["nbytes"])
        unfit = (np.maximum(catalogue["width"], catalogue["height"]) > _MAX_SIDE) | (sizes > _MAX_PAGE)
        if unfit.any():
            path = catalogue["path"][unfit.argmax()].decode()
            raise UserError(f"{path}: FFCV cannot hold a side above 65,535 pixels; choose an encoding that resizes.")
        page = max(_STOCK_PAGE, 1 << int(sizes.max() - 1).bit_length())

        allocations = np.zeros(count, _ALLOCATION)
        end = _whole_pages(_ROWS_AT + count * _ROW.itemsize, page)
        with shard.path.open("wb") as file:
            for position, (size, content) in enumerate(zip(sizes.tolist(), contents, strict=True)):
                start = end if end % page + size <= page else _whole_pages(end, page)
                file.seek(start)
                file.write(memoryview(content)[-size:])
                allocations[position], end = (position, start, size), start + size
            table_at = file.seek(_whole_pages(end, page))
            file.write(allocations.tobytes())

            rows = np.zeros(count, _ROW)
            rows["raw"], rows["width"], rows["height"] = raw, catalogue["width"], catalogue["height"]
            rows["start"], rows["label"] = allocations["start"], catalogue["class_id"]
            file.seek(0)
            file.write(np.array((2, len(_FIELDS), page, count, table_at), _HEADER).tobytes())
            file.write(_FIELDS.tobytes() + rows.tobytes())

    def fixed_bytes(self, shard: Shard) -> int:
        whole = map_file(shard.path)
        rows, allocations = _tables(whole)
        used = int(allocations["start"][-1] + allocations["size"][-1] - allocations["start"][0])
        return len(whole) - used - rows.nbytes - allocations.nbytes

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        allocations = _tables(map_file(shard.path, mmap.MADV_RANDOM))[1].copy()
        starts = allocations["start"].astype(np.int64)
        yield mapped_reader(shard, starts, starts + allocations["size"].astype(np.int64))

    def labels(self, shard: Shard) -> list[int]:
        return list(_tables(map_file(shard.path))[0]["label"].tolist())


STORE = FfcvStore()
