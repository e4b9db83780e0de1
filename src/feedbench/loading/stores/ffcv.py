"""An FFCV file with the fields `image` and `label`.

It is written here, byte for byte as FFCV's writer does with one worker, because that writer hangs for ever when a
worker raises, leaks shared memory when killed, and cannot be built everywhere. FFCV's own Loader reads it.
"""

import mmap
from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.stores.ffcv_format import (
    ALLOCATION,
    DESCRIPTOR,
    HEADER,
    JPEG_MODE,
    MAX_SIDE,
    RAW_MODE,
    VERSION,
    Header,
    Kind,
    row_type,
    rows_start,
)
from feedbench.loading.stores.mapping import map_file
from feedbench.loading.stores.protocol import RAW, RandomAccessStore, Read, Shard

_FIELDS = (("image", Kind.IMAGE), ("label", Kind.INTEGER))
_ROW, _ROWS_AT = row_type(_FIELDS), rows_start(len(_FIELDS))
_STOCK_PAGE, _MAX_PAGE = 2**23, 2**31


def _whole_pages(size: int, page: int) -> int:
    return -(-size // page) * page


def _tables(whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    header = Header(*HEADER.unpack_from(whole.data))
    rows = whole[_ROWS_AT : _ROWS_AT + header.sample_count * _ROW.itemsize].view(_ROW)
    return rows, whole[header.table_at :].view(ALLOCATION)


class FfcvStore(RandomAccessStore):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        catalogue, count = shard.catalogue, len(shard)
        raw = catalogue["format"] == RAW.encode()
        sizes = np.where(raw, 3 * catalogue["width"] * catalogue["height"], catalogue["nbytes"])
        unfit = (np.maximum(catalogue["width"], catalogue["height"]) > MAX_SIDE) | (sizes > _MAX_PAGE)
        if unfit.any():
            path = catalogue["path"][unfit.argmax()].decode()
            raise UserError(f"{path}: FFCV cannot hold a side above 65,535 pixels; choose an encoding that resizes.")
        page = max(_STOCK_PAGE, 1 << int(sizes.max() - 1).bit_length())

        allocations = np.zeros(count, ALLOCATION)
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
            images, rows["label"] = rows["image"], catalogue["class_id"]
            images["mode"], images["offset"] = np.where(raw, RAW_MODE, JPEG_MODE), allocations["offset"]
            # FFCV decodes into room of this size, so it is the file's own.
            sides = np.stack([catalogue["width"], catalogue["height"]])
            images["width"], images["height"] = np.where(
                catalogue.get("orientation", np.ones(1)) >= 5, sides[::-1], sides
            )
            file.seek(0)
            file.write(HEADER.pack(*Header(VERSION, len(_FIELDS), page, count, table_at)))
            file.writelines(DESCRIPTOR.pack(kind, name.encode(), b"") for name, kind in _FIELDS)
            file.write(rows.tobytes())

    def fixed_bytes(self, shard: Shard) -> int:
        whole = map_file(shard.path)
        rows, allocations = _tables(whole)
        used = int(allocations["offset"][-1] + allocations["size"][-1] - allocations["offset"][0])
        return len(whole) - used - rows.nbytes - allocations.nbytes

    def extents(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        allocations = _tables(map_file(shard.path, mmap.MADV_RANDOM))[1].copy()
        starts = allocations["offset"].astype(np.int64)
        return starts, starts + allocations["size"].astype(np.int64)

    def open(self, shard: Shard, mapped: bool) -> AbstractContextManager[Read]:
        return self.open_extents(shard)

    def labels(self, shard: Shard) -> list[int]:
        return list(_tables(map_file(shard.path))[0]["label"].tolist())


STORE = FfcvStore()
