"""Times the patterns on one file and checks what they deliver. This runs in a process of its own."""

import gc
import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from typing import Any

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.measuring import page_cache
from feedbench.studies.layouts.choices import GOALS
from feedbench.studies.layouts.contents import Contents
from feedbench.studies.layouts.libraries import load_library
from feedbench.studies.layouts.patterns import Reading, block_rows, prepare

# All that a pass reads is kept until the clock has stopped, so it ends at this much.
KEPT_BYTES = 2**29
_OBJECT_BYTES = 300
# glibc's allocator then reuses memory, so a pass does not pay in page faults for what it keeps.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2 * KEPT_BYTES), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


@dataclass(frozen=True)
class Trial:
    """One file, and how it is to be measured."""

    path: Path
    library: str
    contents: Contents
    reference: Path
    """The folder of `labels.npy` and, unless the file is the user's own, `arrays.npy`."""
    patterns: Sequence[str]
    seconds: float = 1
    seed: int = 0
    chunk_cache: int | None = None


@dataclass(frozen=True)
class Pass:
    samples: int
    timed_samples: int
    seconds: float
    open_s: float


def as_turns(repeats: Iterable[Mapping[str, Any]]) -> list[dict[str, float]]:
    """What `rate_of` and `ratio_of` take. A repeat's own `samples` are those of only one of its passes."""
    return [{"samples": each["samples_per_s"] * each["timed_s"], "seconds": each["timed_s"]} for each in repeats]


class _TimeUpError(Exception):
    """Leaves a pattern's loop, also from inside a library's callback."""


def chunk_cache_bytes(contents: Contents, own_bytes: int) -> int:
    """A sample must not fit a cache that the real dataset would overflow, or compression would look free.

    So the cache shrinks with the sample, though not below the chunks of one row, which sequential reading reuses.
    """
    if not contents.chunks or contents.layout != "single_array":
        return own_bytes
    padded = (-(-side // chunk) * chunk for side, chunk in zip(contents.shape, contents.chunks[1:], strict=True))
    row_of_chunks = contents.rows_per_chunk * math.prod(padded) * np.dtype(contents.dtype).itemsize
    return min(own_bytes, max(row_of_chunks, int(own_bytes * contents.share)))


def _run(reading: Reading, seconds: float, most: int) -> tuple[list[tuple[int, Any, Any]], float, float]:
    """What the pattern delivered, and when the clock started and stopped."""
    kept: list[tuple[int, Any, Any]] = []
    stride, leading = reading.stride, reading.lead_in
    start = deadline = latest = 0.0

    def take(row: int, array: Any, label: Any) -> None:
        nonlocal latest, leading, start, deadline
        kept.append((row, array, label))
        now = perf_counter()
        if leading:
            leading, start, deadline = False, now, now + seconds
        elif now > deadline or len(kept) >= most:
            # The end of a stride is worth as long again, and no more.
            latest = latest or 2 * now - start
            if len(kept) % stride == 0 or now > latest:
                raise _TimeUpError

    # The collector's work would grow with what is kept for the check.
    gc.disable()
    try:
        start = perf_counter()
        deadline = start + seconds
        with suppress(_TimeUpError):
            reading.run(take)
        return kept, start, perf_counter()
    finally:
        gc.enable()


def _first_difference(found: np.ndarray, expected: np.ndarray) -> int | None:
    if found.shape != expected.shape:
        return 0
    same = found == expected
    if found.dtype.kind == "f":
        same |= np.isnan(found) & np.isnan(expected)
    return None if same.all() else int(np.argmin(same.reshape(len(found), -1).all(axis=1)))


class Reader:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.library = trial, load_library(trial.library)
        contents = trial.contents
        self.cache_bytes = trial.chunk_cache or chunk_cache_bytes(contents, self.library.own_cache_bytes())
        self._most = max(1, KEPT_BYTES // (contents.sample_bytes + _OBJECT_BYTES))
        self.shuffled = np.random.default_rng(trial.seed).permutation(contents.count)[: self._most].tolist()
        self.whole_rows = contents.count
        self._practised = False
        self._labels = np.load(trial.reference / "labels.npy")
        arrays = trial.reference / "arrays.npy"
        self._arrays = np.load(arrays, mmap_mode="r") if arrays.exists() else None

    def read(self, pattern: str) -> Pass:
        """Opens the file, reads until the end or the time limit, closes it, and checks what came."""
        contents = self.trial.contents
        count = self.whole_rows if pattern == "whole" else contents.count
        order = self.shuffled if pattern in GOALS["random"] else range(count)
        opening = perf_counter()
        with self.library.open(self.trial.path, self.cache_bytes) as file:
            reading = prepare(self.library, file, contents, pattern, order)
            most = max(1, self._most // block_rows(contents)) if reading.blocks else self._most
            kept, start, end = _run(reading, self.trial.seconds, most)
        samples, seconds = self._check(kept, reading.blocks), end - start
        if samples != len(order) and seconds < self.trial.seconds and len(kept) < most:
            raise UserError(f"wrong data: the pattern ended after {samples:,} of {len(order):,} samples")
        return Pass(samples, samples - reading.lead_in, seconds, start - opening)

    def _check(self, kept: list[tuple[int, Any, Any]], blocks: bool) -> int:
        """Compares each array and each label with the reference at its own number, and returns how many there were."""
        contents, seen = self.trial.contents, []
        step = 1 if blocks else max(1, 2**24 // contents.sample_bytes)
        for start in range(0, len(kept), step):
            numbers, some_arrays, some_labels = zip(*kept[start : start + step], strict=True)
            arrays, labels = (np.asarray(some[0] if blocks else some) for some in (some_arrays, some_labels))
            rows = numbers[0] + np.arange(len(arrays)) if blocks else np.array(numbers)
            seen.append(rows)
            if list(arrays.shape[1:]) != contents.shape:
                raise UserError(f"wrong data: the arrays have the shape {arrays.shape[1:]}")
            if (place := _first_difference(labels, self._labels[rows])) is not None:
                raise UserError(f"wrong data: sample {contents.first + rows[place]} came with another label")
            if self._arrays is not None and (place := _first_difference(arrays, self._arrays[rows])) is not None:
                raise UserError(f"wrong data: sample {rows[place]} came with another array")
        times = np.bincount(np.concatenate(seen)) if seen else np.zeros(1)
        if times.max() > 1:
            raise UserError(f"wrong data: sample {contents.first + times.argmax()} came twice")
        return int(times.sum())

    def fit_whole(self) -> None:
        """One read cannot be stopped, so `whole` asks only for the rows that fit twice the time limit."""
        contents, probe = self.trial.contents, self.read("buffered")
        rows = min(2 * self.trial.seconds * probe.samples / probe.seconds, KEPT_BYTES / contents.sample_bytes)
        self.whole_rows = min(contents.count, math.ceil(rows / block_rows(contents)) * block_rows(contents))

    def repeat(self, pattern: str, cache: str) -> dict[str, Any]:
        """A pass over a small file is too short to time well, so passes are added for half of the time limit."""
        passes: list[Pass] = []
        start, start_cpu = perf_counter(), process_time()
        while not passes or perf_counter() < start + self.trial.seconds / 2:
            if cache == "cold" and not page_cache.evict([self.trial.path]):
                raise UserError("the file stayed in the page cache; another program may have it open")
            passes.append(self.read(pattern))
        timed_s = sum(each.seconds for each in passes)
        return {
            "samples": passes[0].samples,
            "samples_per_s": sum(each.timed_samples for each in passes) / timed_s,
            "timed_s": timed_s,
            "open_s": median(each.open_s for each in passes),
            "cpu_share": (process_time() - start_cpu) / (perf_counter() - start),
            "chunk_cache_bytes": self.cache_bytes,
        }

    def turn(self, pattern: str, cache: str) -> Generator[None, None, dict[str, Any]]:
        """A step for a `Player`: one repeat, or the reason why it failed."""
        if not self._practised:
            self._practised = True
            # A library's first calls are slow. A failure here comes again below, as a row.
            with suppress(Exception):
                self.fit_whole() if self.trial.contents.layout == "single_array" else self.read("sequential")
            yield
        try:
            return {**self.repeat(pattern, cache), "status": "ok"}
        except Exception as error:  # Each library has its own kinds, and the other patterns may still work.
            return {"status": one_line(error) if isinstance(error, UserError) else f"failed: {one_line(error)}"}
