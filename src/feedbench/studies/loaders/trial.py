"""What is measured (a trial), how (a sweep), and the choice of the next setting."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired

from pydantic import ConfigDict
from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot read typing's.

CANDIDATE = ["store", "encoding", "engine"]
SOURCE = "source"
Row = dict[str, Any]
Setting = tuple[int, int]
"""Workers and batch size."""
Number = int | float
"""Stays the type that it was when settings are read back, since 2 and 2.0 give different digests."""

# A gain this small is not worth more workers, another batch size or a less simple store.
MARGIN = 0.03


class EngineOptions(TypedDict):
    """Fields of the engines' `Settings`. One that does not reach an engine is absent, and so not in its digest."""

    pipeline: str
    size: int
    interpolation: str
    transform: str | None
    seed: int
    start_method: NotRequired[str | None]
    order: NotRequired[str]
    os_cache: NotRequired[bool]


class Hdf5Options(TypedDict, total=False):
    """Empty for the stores that h5py does not read."""

    chunk_cache: int | None
    swmr: bool


@dataclass(frozen=True)
class Candidate:
    # An option that is missing above must be an error. It would otherwise be dropped, and measured as its default.
    __pydantic_config__ = ConfigDict(extra="forbid")

    store: str
    encoding: str
    engine: str
    options: EngineOptions
    hdf5: Hdf5Options

    @property
    def names(self) -> Row:
        return {"store": self.store, "encoding": self.encoding, "engine": self.engine}


@dataclass(frozen=True)
class Trial(Candidate):
    data: str
    """The stored dataset or, for the baseline, the sample."""
    references: list[str]


@dataclass(frozen=True)
class Sweep:
    workers: list[int]
    batch_sizes: list[int]
    page_cache: list[str]
    repeats: int
    seconds: Number
    whole_epochs: bool = False
    staged: bool = False
    """Try the other batch sizes only with the best worker count."""
    usual_workers: int = 0
    """If fewer workers win a staged sweep, this count is measured again, since a slow spell may have hit it."""
    prefetches: int = 2
    """A warm repeat lasts at least this many times the batches that the engine prepares ahead."""
    verify: bool = False
    profile: bool = False


def best_setting(rows: Iterable[Mapping[Any, Any]]) -> Setting | None:
    """The first that was tried among those within the margin of the fastest."""
    rates: dict[Setting, list[float]] = {}
    for row in rows:
        if row["status"] == "ok":
            rates.setdefault((int(row["workers"]), int(row["batch_size"])), []).append(row["samples_per_s"])
    medians = {setting: statistics.median(values) for setting, values in rates.items()}
    return next((each for each, rate in medians.items() if rate >= (1 - MARGIN) * max(medians.values())), None)


def next_setting(sweep: Sweep, rows: Sequence[Row]) -> Setting | None:
    tried = {(row["workers"], row["batch_size"]) for row in rows}
    first = sweep.batch_sizes[0]
    best = best_setting(row for row in rows if row["batch_size"] == first)
    others = ([best[0]] if best else []) if sweep.staged else sweep.workers
    wanted = [(workers, size) for size in sweep.batch_sizes for workers in (sweep.workers if size == first else others)]
    usual = [row for row in rows if (row["workers"], row["batch_size"]) == (sweep.usual_workers, first)]
    once = 0 < len(usual) <= sweep.repeats and all(row["status"] == "ok" for row in usual)
    if sweep.staged and once and best and best[0] < sweep.usual_workers and tried >= set(wanted[: len(sweep.workers)]):
        return sweep.usual_workers, first
    return next((setting for setting in wanted if setting not in tried), None)


def label(store: str, encoding: str, engine: str) -> str:
    return f"baseline ({engine})" if store == SOURCE else f"{store} / {encoding} / {engine}"
