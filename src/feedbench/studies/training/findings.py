"""Puts the fits into words: what to do, and what to distrust."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.fitting.memory_saving import POOR_CV_ERROR
from feedbench.measuring.intervals import UNSTABLE_ABOVE
from feedbench.studies.training.decisions import Fit
from feedbench.studies.training.log_files import folded, network_of
from feedbench.units import counted

_MOST_GROUPS = 10
# An undecided speed-up whose interval spans less than this factor is a close call, and no fault of the machine.
_BLURRED_ABOVE = 2
_NEAR, _FAR = 1.25, 2
# Outside these, what is read as MiB could as well be GiB or KiB, and what is read as bytes could be KiB.
_PLAUSIBLE_BYTES = (200 * 2**20, 300 * 2**30)
# The peak of one run repeats almost to the byte.
_PEAKS_DIFFER_ABOVE = 1.25


def some(names: Iterable[str], most: int = 3) -> str:
    names = list(dict.fromkeys(names))
    return "; ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _setting(row: Any) -> str:
    if not row.best_batch:
        return "does not fit into the memory"
    mark = ", extrapolated" if row.extrapolated else ""
    rate = f"{row.best_samples_per_s:,.0f}" if row.best_samples_per_s >= 100 else f"{row.best_samples_per_s:.3g}"
    return f"reaches {rate} samples/s at batch {row.best_batch:,} (largest batch {row.max_batch:,}{mark})"


def _ratio(row: Any) -> str:
    if math.isnan(row.speedup_low):
        return f"{row.speedup:.2f}×"
    return f"{row.speedup:.2f}× ({row.speedup_low:.2f} to {row.speedup_high:.2f})"


def _name(row: Any) -> str:
    return f"{row.method} ({row.method_settings})" if row.method_settings else str(row.method)


def _verdict(group: str, rows: pd.DataFrame) -> str:
    baselines = list(rows[rows["method"] == "baseline"].itertuples())
    rivals = rows[(rows["method"] != "baseline") & rows["speedup"].notna()]
    if not baselines:
        best: Any = next(rows.nlargest(1, "best_samples_per_s").itertuples())
        return f"{group}: {best.method} {_setting(best)}; there is no baseline to compare it with."
    start = f"{group}: the baseline {_setting(baselines[0])}."
    if rivals.empty:
        return f"{start} Nor does any method." if len(rows) > 1 and not rows["best_batch"].any() else start
    rivals = rivals.sort_values(["speedup", "best_samples_per_s"], ascending=False)
    ranked: list[Any] = list(rivals.drop_duplicates(["method", "verdict"]).itertuples())
    if math.isinf(ranked[0].speedup):
        return f"{start} Use {_name(ranked[0])}, which {_setting(ranked[0])}."
    if paying := [row for row in ranked if row.verdict == "pays"]:
        best, *others = paying
        also = "".join(f" Also {_name(row)}, at {_ratio(row)}." for row in others[:3])
        return f"{start} {_name(best)} pays, at {_ratio(best)}: it {_setting(best)}.{also}"
    if undecided := [f"{_name(row)}, at {_ratio(row)}" for row in ranked if row.verdict == "undecided"]:
        return f"{start} No method is shown to pay. Undecided: {some(undecided)}."
    return f"{start} No method pays; the closest is {_name(ranked[0])}, at {_ratio(ranked[0])}."


def findings(table: pd.DataFrame, few_points: pd.DataFrame) -> Iterator[str]:
    groups = list(table[table["best_samples_per_s"].notna()].groupby("group", sort=False))
    for group, rows in groups[:_MOST_GROUPS]:
        yield _verdict(str(group), rows)
    if len(groups) > _MOST_GROUPS:
        yield f"{counted(len(groups) - _MOST_GROUPS, 'more group')} of series: see tables/training_fits.csv."
    errors = table["cv_error"].dropna()
    if len(errors):
        yield (
            f"Held-out step times are {errors.median():.1%} off (the median of {len(errors):,} series); the plain "
            f"line alone is {table['line_cv_error'].median():.1%} off."
        )
    few = few_points[few_points["quantity"] == "step time"].groupby("points")["median_error"].median()
    if len(few):
        counts = ", ".join(f"{error:.1%} with {count}" for count, error in few.items())
        yield f"A fit from only a few batch sizes misses the other step times by {counts}."


def _far_beyond(fit: Fit) -> bool:
    return bool(fit.best and fit.best.batch > _FAR * fit.series.step_times[0][-1])


def _fails_early(fit: Fit) -> bool:
    return fit.limit.cause == "failure" and (fit.limit.by_memory or 0) > _FAR * fit.limit.batch


def _doubtful_unit(fit: Fit) -> bool:
    runs = fit.series.runs
    largest = runs.loc[runs["memory_unit"] != "", "memory_bytes"].max()
    return bool(largest < _PLAUSIBLE_BYTES[0] or largest > _PLAUSIBLE_BYTES[1])


def _peaks_differ(fit: Fit) -> bool:
    peaks = fit.series.runs.groupby("batch_size")["memory_bytes"]
    return bool((peaks.max() / peaks.min()).median() > _PEAKS_DIFFER_ABOVE)


def _joins_namesakes(fit: Fit) -> bool:
    """Whether files of one name in several folders hold the step times of a network that is named after them."""
    runs = fit.series.runs
    files = runs.loc[runs["step_time_s"].notna(), "file"].unique()
    return sum(folded(network_of(Path(file))) == folded(fit.series.network) for file in files) > 1


def _stops_short(fit: Fit) -> bool:
    """Whether the best measured point stands in for a curve although much larger batches would fit."""
    if not (fit.time and fit.best and fit.best.basis == "measured"):
        return False
    return bool(fit.best.batch == fit.time.best.batches[-1] < fit.limit.batch / _NEAR)


def cautions(
    fits: Sequence[Fit], table: pd.DataFrame, points: pd.DataFrame, budget_known: bool, from_logs: bool = True
) -> Iterator[str]:
    """The intervals hold the noise of a profile, so it is pointed out only where it could hide a large difference."""
    unsteady = set(points.loc[points["spread"] > UNSTABLE_ABOVE, ["network", "variant", "method"]].itertuples(False))
    blurred = (table["verdict"] == "undecided") & (table["speedup_high"] > _BLURRED_ABOVE * table["speedup_low"])
    doubts = {
        "Step times are not fitted for {}: a fit needs 3 timed batch sizes.": [fit.time is None for fit in fits],
        "No speed-up is given for {}: no baseline of the same network and variant is fitted. If yours has another "
        "name, map it to baseline in training.rename_methods.": [
            status.startswith("no fitted baseline") for status in table["status"]
        ],
        "The best throughput of {} may be too low: its step times follow no curve, so the largest timed batch "
        "counts, although a larger one would fit. Time larger ones.": [_stops_short(fit) for fit in fits],
        f"The largest batch of {{}} is doubtful: held-out peaks are over {POOR_CV_ERROR:.0%} off the memory model.": [
            fit.limit.cause == "memory" and bool(fit.memory and fit.memory.best.cv_error > POOR_CV_ERROR)
            for fit in fits
        ],
        "The largest batch of {} is only the largest that ran: there is no usable memory fit.": [
            budget_known and fit.limit.cause == "largest success" for fit in fits
        ],
        f"The best batch of {{}} is over {_FAR} times the largest timed one; measure near it before you rely on it.": [
            _far_beyond(fit) for fit in fits
        ],
        "A failed run holds {} to under half of what the memory allows. If it ran on a smaller device than yours, set "
        "training.use_failures to false.": [_fails_early(fit) for fit in fits],
        "The peaks of {} are implausible in the unit that was inferred, and may be GiB or KiB; set "
        "training.columns.memory_unit.": [_doubtful_unit(fit) for fit in fits],
        "No throughput is given for {}: every timed batch is too large for the memory. Time smaller ones.": [
            bool(fit.time and not fit.best) for fit in fits
        ],
        "Files of one name in several folders are pooled into {}. If they hold different networks or methods, give "
        "them different names, or name those in their rows.": [_joins_namesakes(fit) for fit in fits],
        "Repeats of {} differ in their peak memory, so runs that differ were probably pooled; name the key that tells "
        "them apart in training.variants or training.columns.method.": [_peaks_differ(fit) for fit in fits],
        f"Repeats of {{}} scatter by over {UNSTABLE_ABOVE:.0%}: the machine was busy, or runs that differ were pooled "
        "(see training.variants).": [from_logs and tuple(fit.series.names.values()) in unsteady for fit in fits],
        "The step times are too noisy to tell whether {} pays. Use an idle machine, or raise training.repeats.": [
            not from_logs and each for each in blurred
        ],
    }
    for text, applies in doubts.items():
        if any(applies):
            yield text.format(some(fit.series.label for fit, hit in zip(fits, applies, strict=True) if hit))
