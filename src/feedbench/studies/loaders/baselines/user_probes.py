"""Looks into the user's Dataset from a DataLoader's workers: which files it reads, and where its time goes."""

import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info
from torch.utils.data._utils import fetch

from feedbench.studies.loaders.baselines.user_calls import LibraryCalls
from feedbench.studies.loaders.trial import Row

WorkerInit = Callable[[int], None] | None
# If fewer samples than this show a picture or a file, the rest come by a way that we do not know.
_MOST = 0.5


class _FoundError(BaseException):
    """Ends a sample early. It passes through the `except Exception` with which a Dataset skips a bad file."""


class _FileFinder(Dataset[str]):
    """Its item is the file of a sample's picture, or nothing. The picture is not decoded."""

    def __init__(self, dataset: Any, own_init: WorkerInit) -> None:
        self._dataset, self._own_init = dataset, own_init
        self._file: Any = None
        self._looking = False

    def set_up(self, worker: int) -> None:
        vars(get_worker_info())["dataset"] = self._dataset
        if self._own_init:
            self._own_init(worker)
        LibraryCalls(self._picture).install(self._dataset)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self._looking:
            self._file = args[0]

    def _picture(self, args: tuple[Any, ...]) -> None:
        if self._looking:
            first = args[0] if args else None
            named = first if isinstance(first, str | os.PathLike) else None
            self._file = named or getattr(getattr(first, "file", None), "filename", None) or self._file
            self._looking = False
            raise _FoundError

    def __getitem__(self, index: int) -> str:
        self._file, self._looking = None, True
        with suppress(_FoundError):
            self._dataset[index]
        self._looking = False
        return os.fsdecode(self._file) if isinstance(self._file, str | os.PathLike) else ""


def files_read(dataset: Any, indices: Sequence[int], own_init: WorkerInit, context: str) -> list[Path]:
    """Those of these samples, or none if they cannot be told."""
    finder = _FileFinder(dataset, own_init)
    loader = DataLoader(
        finder,
        batch_size=256,
        sampler=indices,
        num_workers=1,
        collate_fn=list,
        worker_init_fn=finder.set_up,
        multiprocessing_context=context,
    )
    files = [Path(name).absolute() for names in loader for name in names if name and Path(name).is_file()]
    return list(dict.fromkeys(files)) if len(files) >= _MOST * len(indices) else []


def whole_transform(made: Any) -> Any:
    """The `transform` of this Dataset or DataLoader, if a sample is nothing but that transform of one opened picture.

    Others' Datasets may do anything with their `transform`, so this watches a sample being made. It changes them.
    """
    dataset = holder = made.dataset if isinstance(made, DataLoader) else made
    while not hasattr(holder, "transform") and hasattr(holder, "dataset"):
        holder = holder.dataset
    own_collate = isinstance(made, DataLoader) and made.collate_fn is not default_collate
    if (
        own_collate
        or isinstance(dataset, IterableDataset)
        or not callable(transform := getattr(holder, "transform", 0))
    ):
        return None
    calls, results = LibraryCalls(), []

    def watched(*args: Any, **kwargs: Any) -> Any:
        untouched = len(args) == 1 and isinstance(args[0], Image.Image) and "resize" not in calls.seconds
        results.append((untouched and args[0].mode == "RGB", transform(*args, **kwargs)))
        return results[-1][1]

    holder.transform = watched
    calls.install(holder)
    sample = dataset[0]
    parts = sample.values() if isinstance(sample, Mapping) else sample if isinstance(sample, tuple | list) else [sample]
    delivered = len(results) == 1 and results[0][0] and any(part is results[0][1] for part in parts)
    return transform if delivered and calls.pictures == 1 else None


def time_this_worker(own_init: WorkerInit, worker: int) -> None:
    """A `worker_init_fn`. The worker then delivers each batch together with the CPU seconds that went into it."""
    if own_init:
        own_init(worker)
    calls = LibraryCalls()
    calls.install(getattr(get_worker_info(), "dataset", None))
    last = {"clock": time.process_time(), "pictures": 0}

    def timed(original: Callable[..., Any]) -> Callable[..., Any]:
        def timed_fetch(fetcher: Any, indices: Any) -> tuple[Any, dict[str, float]]:
            calls.seconds.clear()
            started, batch = time.process_time(), original(fetcher, indices)
            now = time.process_time()
            spent = {"fetch": now - started, "all": now - last["clock"], "pictures": calls.pictures - last["pictures"]}
            last.update(clock=now, pictures=calls.pictures)
            return batch, {**calls.seconds, **spent}

        return timed_fetch

    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        fetcher.fetch = timed(fetcher.fetch)  # type: ignore[method-assign]


def add_up(batches: Iterator[tuple[Mapping[str, float], int]], skipped: int, seconds: float) -> Mapping[str, float]:
    """Per sample, over batches of timed workers. `all` gains the CPU time that this process takes to receive them."""
    for _ in range(skipped):
        next(batches)
    totals, samples, count = defaultdict[str, float](float), 0, 0
    started, own = time.perf_counter(), time.process_time()
    while count < 2 * skipped or time.perf_counter() - started < seconds:
        spent, size = next(batches)
        samples, count = samples + size, count + 1
        for name, value in spent.items():
            totals[name] += value
    totals["all"] += time.process_time() - own
    return defaultdict(float, {name: value / samples for name, value in totals.items()})


def split_time(spent: Mapping[str, float]) -> Row:
    """The columns of bottlenecks.csv, from the seconds per sample in each role."""
    if spent["pictures"] < _MOST:
        return {"augment_s": math.nan, "augment_share": math.nan}
    decode_s = spent["open"] + spent["convert"]
    # An export delivers one picture for each sample. A mask, or the other three pictures of a mosaic, still cost.
    taken_over = (spent["read"] + decode_s + spent["resize"]) / max(1, spent["pictures"])
    augment_s = max(0.0, spent["fetch"] - spent["collate"] - spent["finish"] - taken_over)
    return {
        "read_s": spent["read"],
        "decode_s": decode_s,
        "transform_s": spent["fetch"] - spent["collate"] - spent["read"] - decode_s,
        "augment_s": augment_s,
        "augment_share": augment_s / spent["all"],
    }
