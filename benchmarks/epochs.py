"""What the benchmarks of `open_loader` share: a dataset long enough to time, and epochs that take turns."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def repeated(images: Path, count: int, folder: Path) -> Path:
    """A table that lists the JPEG files again and again, each with a synthetic score, caption and box."""
    files = sorted(file for file in images.absolute().glob("*/*") if file.suffix.lower() in (".jpg", ".jpeg"))
    rows = [
        {"path": str(file), "label": file.parent.name, "score": 0.5, "caption": file.stem, "box": [1, 2, 3, 4]}
        for file in islice(cycle(files), count)
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "table.parquet")
    return folder / "table.parquet"


def time_ratio(first: Callable[[], Iterable[Any]], second: Callable[[], Iterable[Any]], rounds: int = 15) -> float:
    """The median of the first's time for an epoch over the second's."""
    ratios = []
    for turn in range(rounds + 1):
        seconds = {}
        for each in (first, second) if turn % 2 else (second, first):
            started = time.perf_counter()
            for _ in each():
                pass
            seconds[each] = time.perf_counter() - started
        ratios.append(seconds[first] / seconds[second])
    return median(ratios[1:])


def first_pass(passes: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """For a fresh process, which cannot import a script."""
    yield next(iter(passes()))
