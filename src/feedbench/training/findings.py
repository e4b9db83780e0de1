"""Puts the fits into words: what to do, and what to distrust."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from feedbench.fitting.memory_saving import POOR_CV_ERROR
from feedbench.measuring.intervals import UNSTABLE_ABOVE
from feedbench.training.decisions import Fit
from feedbench.units import counted

_MOST_GROUPS = 10
_FAR = 2
# A value below this that is read as MiB could as well be GiB.
_DOUBTFUL_BYTES = 200 * 2**20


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
    tie = ", so a tie" if row.speedup_low <= 1 <= row.speedup_high else ""
    return f"{row.speedup:.2f}× ({row.speedup_low:.2f} to {row.speedup_high:.2f}{tie})"


def _verdict(group: str, rows: pd.DataFrame) -> str:
    baselines = list(rows[rows["method"] == "baseline"].itertuples())
    rivals = rows[(rows["method"] != "baseline") & rows["speedup"].notna()]
    if not baselines:
        best: Any = next(rows.nlargest(1, "best_samples_per_s").itertuples())
        return f"{group}: {best.method} {_setting(best)}; there is no baseline to compare it with."
    start = f"{group}: the baseline {_setting(baselines[0])}."
    if rivals.empty:
        return start
    best = next(rivals.sort_values(["speedup", "best_samples_per_s"], ascending=False).itertuples())
    if math.isinf(best.speedup):
        return f"{start} Use {best.method}, which {_setting(best)}."
    if not best.worthwhile:
        return f"{start} No method pays; the closest is {best.method}, at {_ratio(best)}."
    others = rivals[rivals["worthwhile"] & (rivals["method"] != best.method)].nlargest(3, "speedup")
    also = "".join(f" Also {row.method}, at {_ratio(row)}." for row in others.drop_duplicates("method").itertuples())
    pays = "pays" if best.speedup_low > 1 else "may pay"
    return f"{start} {best.method} {pays}, at {_ratio(best)}: it {_setting(best)}.{also}"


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


def _may_be_gib(fit: Fit) -> bool:
    runs = fit.series.runs
    return bool(runs.loc[runs["memory_unit"] == "MiB", "memory_bytes"].max() < _DOUBTFUL_BYTES)


def cautions(fits: Sequence[Fit], table: pd.DataFrame, points: pd.DataFrame, budget_known: bool) -> Iterator[str]:
    unsteady = set(points.loc[points["spread"] > UNSTABLE_ABOVE, ["network", "variant", "method"]].itertuples(False))
    doubts = {
        "Step times are not fitted for {}: a fit needs 3 timed batch sizes.": [fit.time is None for fit in fits],
        "No speed-up is given for {}: no baseline of the same network and variant is fitted.": [
            status.startswith("no fitted baseline") for status in table["status"]
        ],
        "The measured points stand in for the curve of {}: the throughput falls again, or held-out step times "
        f"are over {POOR_CV_ERROR:.0%} off.": [bool(fit.best and fit.best.basis == "measured") for fit in fits],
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
        "The peaks of {} are read as MiB, but are small enough to be GiB; set training.columns.memory_unit.": [
            _may_be_gib(fit) for fit in fits
        ],
        f"Repeats of {{}} scatter by over {UNSTABLE_ABOVE:.0%}: the machine was busy, or runs that differ were pooled "
        "(see training.variants).": [tuple(fit.series.names.values()) in unsteady for fit in fits],
    }
    for text, applies in doubts.items():
        if any(applies):
            yield text.format(some(fit.series.label for fit, hit in zip(fits, applies, strict=True) if hit))
