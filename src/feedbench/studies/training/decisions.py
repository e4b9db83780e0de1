"""Fits each series, and sets it beside its baseline: the rows of training_fits.csv."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from feedbench.fitting import memory_saving
from feedbench.fitting.batch_curves import LEAST_POINTS, Choice, Curve, fit_memory, fit_step_time
from feedbench.fitting.memory_saving import BatchLimit, Throughput
from feedbench.studies.training.series import Series, baseline_of, own_settings, variant_text
from feedbench.units import counted

FORMAT_VERSION = 1
_COLUMNS = """
    network variant method max_batch best_batch best_samples_per_s speedup verdict worthwhile speedup_low speedup_high
    paper_ratio model follows_points cv_error status max_batch_limit max_batch_low max_batch_high basis extrapolated
    best_samples_per_s_low best_samples_per_s_high measured_best_samples_per_s measured_speedup
    paper_score_bytes_per_s break_even_bytes_per_s
    time_per_sample_s time_per_sample_s_low time_per_sample_s_high time_fixed_s time_fixed_s_low time_fixed_s_high r2
    line_cv_error knee_cv_error knee_batch knee_batch_low knee_batch_high
    knee_per_sample_s knee_per_sample_s_low knee_per_sample_s_high knee_fixed_s knee_fixed_s_low knee_fixed_s_high
    memory_per_sample_bytes memory_per_sample_bytes_low memory_per_sample_bytes_high
    memory_fixed_bytes memory_fixed_bytes_low memory_fixed_bytes_high memory_r2 memory_model memory_cv_error
    memory_unit time_points memory_points largest_success smallest_failure budget_bytes group
    method_settings format_version
"""
_FLAGS = ("worthwhile", "extrapolated", "follows_points")
_WHOLE = ("max_batch", "best_batch", "smallest_failure")


@dataclass(frozen=True, eq=False)
class Fit:
    series: Series
    time: Choice | None
    memory: Choice | None
    limit: BatchLimit
    best: Throughput | None

    @property
    def status(self) -> str:
        count = len(self.series.step_times[0])
        if self.time is None:
            few = f"too few points: {counted(count, 'batch size')} timed, and a fit needs {LEAST_POINTS}"
            return few if count else "no speed rows"
        return "ok" if self.best else "no timed batch fits into the memory"


def fit_series(series: Series, budget_bytes: float | None, use_failures: bool = True) -> Fit:
    time = fit_step_time(*series.step_times) if len(series.step_times[0]) >= LEAST_POINTS else None
    memory = fit_memory(*series.peaks) if len(series.peaks[0]) >= LEAST_POINTS else None
    failure = min(series.failures, default=None) if use_failures else None
    limit = memory_saving.largest_batch(memory.best if memory else None, budget_bytes, series.largest_success, failure)
    best = memory_saving.best_throughput(time.best, limit.batch) if time else None
    return Fit(series, time, memory, limit, best)


def _coefficients(curve: Curve, *names: str) -> dict[str, float]:
    columns: dict[str, float] = {}
    values = (curve.slope, curve.fixed, curve.knee)
    for name, value, margin in zip(names, values, curve.coefficient_margins(), strict=False):
        columns |= {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}
    return columns


def _own_columns(fit: Fit) -> dict[str, Any]:
    series, limit = fit.series, fit.limit
    row: dict[str, Any] = {
        **series.names,
        "status": fit.status,
        "max_batch": limit.batch,
        "max_batch_limit": limit.cause,
        "max_batch_low": limit.low,
        "max_batch_high": limit.high,
        "memory_unit": " and ".join(sorted(set(series.runs["memory_unit"]) - {""})),
        "time_points": len(series.step_times[0]),
        "memory_points": len(series.peaks[0]),
        "largest_success": series.largest_success,
        "smallest_failure": min(series.failures, default=None),
    }
    if measured := memory_saving.best_measured(*series.step_times):
        row["measured_best_samples_per_s"] = measured.samples_per_s
    if time := fit.time:
        row |= _coefficients(time.line, "time_per_sample_s", "time_fixed_s")
        row |= {"r2": time.line.r2, "line_cv_error": time.line.cv_error}
        row |= {"model": time.best.kind, "follows_points": time.best.follows_points, "cv_error": time.best.cv_error}
        if time.knee:
            row |= _coefficients(time.knee, "knee_per_sample_s", "knee_fixed_s", "knee_batch")
            row |= {"knee_cv_error": time.knee.cv_error, "knee_batch_low": max(row["knee_batch_low"], 0)}
    if memory := fit.memory:
        row |= _coefficients(memory.line, "memory_per_sample_bytes", "memory_fixed_bytes")
        row |= {"memory_r2": memory.line.r2, "memory_model": memory.best.kind, "memory_cv_error": memory.best.cv_error}
    if best := fit.best:
        row |= {
            "best_batch": best.batch,
            "best_samples_per_s": best.samples_per_s,
            "best_samples_per_s_low": best.low,
            "best_samples_per_s_high": best.high,
            "basis": best.basis,
            "extrapolated": best.extrapolated,
        }
    return row


def _comparison(fit: Fit, baseline: Fit, budget_bytes: float | None) -> dict[str, Any]:
    row: dict[str, Any] = {}
    measured, reference = (memory_saving.best_measured(*each.series.step_times) for each in (fit, baseline))
    if measured and reference:
        row["measured_speedup"] = measured.samples_per_s / reference.samples_per_s
    if fit.best and baseline.best:
        ratio, low, high = (1.0, 1.0, 1.0) if fit is baseline else memory_saving.speedup(fit.best, baseline.best)
        if not math.isnan(ratio):
            verdict = None if fit is baseline else memory_saving.verdict(ratio, low, high)
            row |= {"speedup": ratio, "speedup_low": low, "speedup_high": high}
            row |= {"verdict": verdict, "worthwhile": verdict == "pays"}
    if not (baseline.time and baseline.memory):
        return row
    reference_lines = (baseline.time.line, baseline.memory.line)
    point = memory_saving.break_even(*reference_lines, budget_bytes) if budget_bytes else math.nan
    row["break_even_bytes_per_s"] = point
    if fit.time and fit.memory and fit is not baseline:
        score = memory_saving.paper_score(fit.time.line, fit.memory.line, *reference_lines)
        row |= {"paper_score_bytes_per_s": score, "paper_ratio": score / point if point else math.nan}
    return row


def fits_table(fits: Sequence[Fit], budget_bytes: float | None) -> pd.DataFrame:
    """A row for each fit, in their order. `group` names the series that share a baseline."""
    by_series = {fit.series: fit for fit in fits}
    baselines = [baseline_of(fit.series, list(by_series)) for fit in fits]
    groups = [(baseline or fit.series) for fit, baseline in zip(fits, baselines, strict=True)]
    rows = []
    for fit, baseline, group in zip(fits, baselines, groups, strict=True):
        row = _own_columns(fit) | (_comparison(fit, by_series[baseline], budget_bytes) if baseline else {})
        # Only the keys that tell a network's groups apart are worth naming.
        shared = set.intersection(*(set(each.variant) for each in groups if each.network == group.network))
        telling = variant_text(tuple(pair for pair in group.variant if pair not in shared))
        row["group"] = f"{group.network} ({telling})" if telling else group.network
        row["method_settings"] = variant_text(own_settings(fit.series, group))
        if row["status"] == "ok" and not (baseline and by_series[baseline].best):
            row["status"] = "no fitted baseline to compare with"
        rows.append(row | {"budget_bytes": budget_bytes, "format_version": FORMAT_VERSION})
    table = pd.DataFrame(rows, columns=_COLUMNS.split())
    return table.astype(dict.fromkeys(_WHOLE, "Int64") | dict.fromkeys(_FLAGS, "boolean"))
