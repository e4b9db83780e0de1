"""Reads and decodes the rows of a listing."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat, starmap
from typing import Any, TypeVar

import pandas as pd
from PIL import Image

from feedbench.loading.pictures.decoder import Picture, decode
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.sources.protocol import Entry, Source, entries_of, open_reader
from feedbench.preparing.sources.targets import BOX_COLUMNS, MASK_COLUMNS, annotated

T = TypeVar("T")
# In the workflow's own processes, `source.max_pixels` replaces Pillow's limit.
Image.MAX_IMAGE_PIXELS = None


def map_pictures(
    source: Source, rows: pd.DataFrame, use: Callable[[Entry, Picture], T], threads: int = 1
) -> Iterator[T | BrokenImageError]:
    """Decodes the rows of a listing on threads, a few at a time, and yields in order what `use` makes of each."""
    with open_reader(source, rows) as read, ThreadPoolExecutor(threads) as pool:

        def one(entry: Entry, targets: Any) -> T | BrokenImageError:
            try:
                picture = decode(read(entry), source.max_pixels, source.value_range, source.alpha)
                picture = picture if targets is None else annotated(source, targets, picture)
            except BrokenImageError as error:
                return error
            return use(entry, picture)

        columns = [name for name in (*MASK_COLUMNS, *BOX_COLUMNS) if name in rows]
        entries = zip(entries_of(rows), rows[columns].itertuples() if columns else repeat(None), strict=False)
        if threads == 1:
            yield from starmap(one, entries)
            return
        pending = deque(pool.submit(one, *entry) for entry in islice(entries, 8 * threads))
        while pending:
            pending.extend(pool.submit(one, *entry) for entry in islice(entries, 1))
            yield pending.popleft().result()
