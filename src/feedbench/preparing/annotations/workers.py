"""What the records say about each worker, and about the times as a whole."""

from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.notes import Notes
from feedbench.preparing.annotations.records import Records
from feedbench.preparing.annotations.settings import FlagLimits, WorkerSettings
from feedbench.tables.results import write_table
from feedbench.units import counted, format_seconds

_BINS_PER_DECADE = 8


def _first_seen(codes: np.ndarray, count: int) -> np.ndarray:
    """The codes that occur, in the order in which they first do."""
    first = np.full(count, len(codes), np.int32)
    np.minimum.at(first, codes, np.arange(len(codes), dtype=np.int32))
    return np.argsort(first)[: np.count_nonzero(first < len(codes))]


class Times:
    """The times above 0, sorted within each worker."""

    def __init__(self, rows: pd.DataFrame) -> None:
        timed, workers = rows["time_ms"].to_numpy() > 0, len(rows["worker"].cat.categories)
        codes, self.all = rows["worker"].cat.codes.to_numpy()[timed], rows["time_ms"].to_numpy()[timed]
        self.first_seen = _first_seen(codes, workers)
        self.counts, self.sums = np.bincount(codes, minlength=workers), np.bincount(codes, self.all, workers)
        # A stable sort of small whole numbers is a radix sort, and then each worker's few times sort in the cache.
        self._sorted, ends = self.all[np.argsort(codes, kind="stable")], np.cumsum(self.counts)
        for start, end in zip((ends - self.counts).tolist(), ends.tolist(), strict=True):
            self._sorted[start:end].sort()

    def quantile(self, share: float) -> np.ndarray:
        """For each worker, interpolated linearly. NaN for one without a time."""
        result, counts = np.full(len(self.counts), np.nan), self.counts[self.counts > 0]
        starts, places = np.cumsum(counts) - counts, share * (counts - 1)
        low, high = (self._sorted[starts + edge(places).astype(np.int64)] for edge in (np.floor, np.ceil))
        result[self.counts > 0] = low + (high - low) * (places % 1)
        return result


def _whole_if_possible(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if ((values % 1 == 0) & (values < 2**62)).all() else values


def writer_statistics(rows: pd.DataFrame, times: Times) -> pd.DataFrame:
    order = times.first_seen
    return pd.DataFrame(
        {
            "writer_id": rows["worker"].cat.categories[order],
            "estimated_time_avg": times.sums[order] / times.counts[order],
            "estimated_time_max": _whole_if_possible(times.quantile(1)[order]),
            "estimated_time_min": _whole_if_possible(times.quantile(0)[order]),
            "worker_counts": times.counts[order],
        }
    )


def _workers_of_assignments(workers: np.ndarray, assignments: pd.Series) -> np.ndarray:
    """The worker of each distinct pair of a worker and an assignment. Nearly every assignment has just one."""
    codes, named = assignments.cat.codes.to_numpy(), assignments.cat.categories != ""
    owners = np.full(len(named), -1, workers.dtype)
    owners[codes] = workers
    shared = (owners[codes] != workers) & named[codes]
    others = np.unique(workers[shared].astype(np.int64) * len(named) + codes[shared]) // len(named)
    return np.concatenate([owners[named & (owners >= 0)], others])


def worker_table(rows: pd.DataFrame, times: Times, limits: FlagLimits) -> pd.DataFrame:
    """A row for each worker, in the order first seen. Records without a worker belong to none."""
    workers, codes = rows["worker"].cat.categories, rows["worker"].cat.codes.to_numpy()
    time_ms = rows["time_ms"].to_numpy()

    def per_worker(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(chosen, minlength=len(workers))

    records, selected = per_worker(codes), per_worker(codes[rows["selected"].to_numpy()])
    # A time of 0 counts here: whoever never hovers is the fastest of all.
    measured, fast = (
        per_worker(codes[time_ms >= 0]),
        per_worker(codes[(time_ms >= 0) & (time_ms < limits.flag_fast_ms)]),
    )
    enough, divisor = records >= limits.flag_min_records, np.maximum(records, 1)
    flags = (
        ((measured >= limits.flag_min_records) & (2 * fast > measured), fast, measured, "implausibly fast"),
        (enough & (selected / divisor >= limits.flag_share), selected, records, "selects everything"),
        (enough & ((records - selected) / divisor >= limits.flag_share), selected, records, "selects nothing"),
    )
    reasons: list[list[str]] = [[] for _ in workers]
    for raised, part, whole, reason in flags:
        what = f"times under {limits.flag_fast_ms:g} ms" if part is fast else "selected"
        for code in np.flatnonzero(raised):
            reasons[code].append(f"{reason} ({part[code]} of {whole[code]} {what})")
    table = pd.DataFrame(
        {
            "worker_id": workers,
            "records": records,
            "assignments": per_worker(_workers_of_assignments(codes, rows["assignment"])),
            "selection_rate": selected / divisor,
            "timed_records": times.counts,
            "time_q1_ms": times.quantile(0.25),
            "time_median_ms": times.quantile(0.5),
            "time_q3_ms": times.quantile(0.75),
            "flagged": [bool(each) for each in reasons],
            "reason": ["; ".join(each) for each in reasons],
        }
    ).iloc[_first_seen(codes, len(workers))]
    return table[table["worker_id"] != ""]


def time_histogram(rows: pd.DataFrame) -> pd.DataFrame:
    """Times above 0 in logarithmic bins, each from `from_ms` up to but without `to_ms`."""
    timed = rows["time_ms"].to_numpy() > 0
    bins = np.floor(np.log10(rows["time_ms"].to_numpy()[timed]) * _BINS_PER_DECADE + 1e-9).astype(np.int64)
    first = bins.min() if len(bins) else 0
    records = np.bincount(bins - first)
    selected = np.bincount(bins[rows["selected"].to_numpy()[timed]] - first, minlength=len(records))
    edges = 10 ** ((first + np.arange(len(records) + 1)) / _BINS_PER_DECADE)
    return pd.DataFrame({"from_ms": edges[:-1], "to_ms": edges[1:], "records": records, "selected": selected})


def totals(rows: pd.DataFrame, times: Times, workers: pd.DataFrame) -> pd.DataFrame:
    known = times.all if len(times.all) else np.array([np.nan])
    values = {
        "records": len(rows),
        "selected": rows["selected"].sum(),
        "workers": len(workers),
        "flagged_workers": workers["flagged"].sum(),
        "timed_records": len(times.all),
        "time_median_ms": np.median(known),
        "time_mean_ms": known.mean(),
        "time_max_ms": known.max(),
    }
    return pd.DataFrame([values])


def summarise_workers(settings: WorkerSettings, records: Path, out: Path) -> Notes:
    rows = Records.load(records).rows
    times = Times(rows)
    workers = worker_table(rows, times, settings.flags)
    overall = totals(rows, times, workers)
    write_table(writer_statistics(rows, times), out / "writer_statistics.csv")
    write_table(workers, out / "workers.csv")
    write_table(time_histogram(rows), out / "annotation_times.csv")
    write_table(overall, out / "annotation_totals.csv")

    median_ms, flagged = overall["time_median_ms"].iloc[0], workers[workers["flagged"]]
    timing = f", with a median time of {format_seconds(median_ms / 1000)}" if median_ms > 0 else ""
    notes = Notes()
    notes.say(f"{counted(len(rows), 'record')} by {counted(len(workers), 'worker')}{timing}.")
    if len(flagged):
        busiest = flagged.nlargest(1, "records").iloc[0]
        notes.say(
            f"Flagged: {counted(len(flagged), 'worker')} with {counted(flagged['records'].sum(), 'record')}, such as "
            f"{busiest['worker_id']}: {busiest['reason']}. Flags exclude nobody unless filter.exclude_flagged is true."
        )
    return notes
