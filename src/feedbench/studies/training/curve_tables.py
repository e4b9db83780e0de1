"""The tables behind the figures: measured points, predictions, and the error of fits from a few points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from feedbench.fitting.batch_curves import Choice, errors_from_few_points, fit_memory, fit_step_time
from feedbench.measuring.intervals import estimate
from feedbench.studies.training.decisions import Fit
from feedbench.studies.training.series import Series

_NAMES = ["network", "variant", "method"]
_FEW = (3, 4, 6, 8)
_DRAWS = 20
_GRID = 25


def points_table(all_series: Sequence[Series]) -> pd.DataFrame:
    """A row for each batch size: the medians of its repeats, or the fact that it failed."""
    rows: list[dict[str, Any]] = []
    for series in all_series:
        peaks = dict(zip(*series.peaks, strict=True))
        for _, runs in series.runs.groupby("batch_size"):
            batch, seconds = runs["batch_size"].iloc[0], np.sort(runs["step_time_s"].dropna().to_numpy())
            row = {**series.names, "batch_size": batch, "repeats": len(seconds), "memory_bytes": peaks.get(batch)}
            if len(seconds):
                time = estimate(seconds)
                row |= {"step_time_s": time.median, "step_time_s_low": time.low, "step_time_s_high": time.high}
                row |= {"spread": time.spread, "samples_per_s": batch / time.median}
                row |= {"fastest_s": seconds[0], "slowest_s": seconds[-1]}
            rows.append(row | {"failed": False})
        rows += [{**series.names, "batch_size": batch, "repeats": 0, "failed": True} for batch in series.failures]
    times = ["step_time_s", "step_time_s_low", "step_time_s_high", "fastest_s", "slowest_s", "spread", "samples_per_s"]
    return pd.DataFrame(rows, columns=[*_NAMES, "batch_size", "repeats", *times, "memory_bytes", "failed"])


def _predicted(choice: Choice | None, batches: np.ndarray, name: str, flag: str) -> dict[str, np.ndarray]:
    values = low = high = np.full(len(batches), np.nan)
    if choice:
        values, (low, high) = choice.best.predict(batches), choice.best.prediction_interval(batches)
    outside = choice.best.extrapolates(batches) if choice else np.ones(len(batches), bool)
    return {name: np.where(values > 0, values, np.nan), f"{name}_low": low, f"{name}_high": high, flag: outside}


def _prediction_rows(names: dict[str, str], batches: np.ndarray, fit: Fit | None) -> pd.DataFrame:
    time = _predicted(fit.time if fit else None, batches, "step_time_s", "time_extrapolated")
    memory = _predicted(fit.memory if fit else None, batches, "memory_bytes", "memory_extrapolated")
    rates = {
        f"samples_per_s{end}": batches / time[f"step_time_s{opposite}"]
        for end, opposite in (("", ""), ("_low", "_high"), ("_high", "_low"))
    }
    within = batches <= (fit.limit.batch if fit else 0)
    return pd.DataFrame({**names, "batch_size": batches, **time, **rates, **memory, "within_max_batch": within})


def predictions_table(fits: Sequence[Fit]) -> pd.DataFrame:
    """The chosen curves, from the smallest measured batch up to the largest that was measured or should fit."""
    tables = []
    for fit in fits:
        curves = [choice.best for choice in (fit.time, fit.memory) if choice]
        if curves:
            marks = [fit.limit.batch, *(each for curve in curves for each in curve.batches[[0, -1]])]
            first, last = min(each for each in marks if each), max(marks)
            marks += [rounded(curve.knee) for curve in curves for rounded in (np.floor, np.ceil)]
            grid = [*marks, *np.geomspace(first, last, _GRID), *np.linspace(first, last, _GRID), *2.0 ** np.arange(40)]
            batches = np.unique(np.round(grid)).astype(np.int64)
            tables.append(_prediction_rows(fit.series.names, batches[(batches >= first) & (batches <= last)], fit))
    empty = _prediction_rows(dict.fromkeys(_NAMES, ""), np.array([], np.int64), None)
    return pd.concat(tables, ignore_index=True) if tables else empty


def few_points_table(all_series: Sequence[Series], seed: int) -> pd.DataFrame:
    """How well a fit from a few batch sizes predicts all the others: the median and the worst of the draws."""
    rows = []
    for series in all_series:
        quantities = (("step time", fit_step_time, series.step_times), ("memory", fit_memory, series.peaks))
        for quantity, fit, (batches, values) in quantities:
            for count in (count for count in _FEW if count < len(batches)):
                errors = errors_from_few_points(fit, batches, values, count, seed, _DRAWS)
                rows.append([*series.names.values(), quantity, count, len(batches), np.median(errors), errors.max()])
    return pd.DataFrame(rows, columns=[*_NAMES, "quantity", "points", "of_points", "median_error", "worst_error"])
