"""What is measured (a trial), how (a sweep), and the choice of the next setting."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

CANDIDATE = ["store", "encoding", "engine"]
SOURCE = "source"
Row = dict[str, Any]
Setting = tuple[int, int]
"""Workers and batch size."""

# A gain this small is not worth more workers, another batch size or a less simple store.
MARGIN = 0.03


@dataclass(frozen=True)
class Trial:
    store: str
    encoding: str
    engine: str
    options: dict[str, Any]
    """Fields of the engines' `Settings`."""
    hdf5: dict[str, Any]
    data: str
    """The stored dataset or, for the baseline, the sample."""
    references: list[str]

    @property
    def names(self) -> Row:
        return {"store": self.store, "encoding": self.encoding, "engine": self.engine}


@dataclass(frozen=True)
class Sweep:
    workers: list[int]
    batch_sizes: list[int]
    page_cache: list[str]
    repeats: int
    seconds: float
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
