"""fig_worker_scaling, fig_batch_time and fig_bottleneck: how the finalists behave, and why."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from feedbench.presenting.figures.loaders import NOTHING, candidate_look, name_of
from feedbench.presenting.figures.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    empty,
    headline,
    panels,
    plain_log,
)
from feedbench.studies.loaders.trial import CANDIDATE
from feedbench.tables.results import read_table
from feedbench.units import format_seconds

_STEPS = {
    "read_s": ("read", BLUE),
    "decode_s": ("decode", ORANGE),
    "transform_s": ("crop", GREEN),
    "augment_s": ("augment", RED),
    "hand_over_s": ("hand-over", PINK),
}
_DOING = {"read_s": "reading", "decode_s": "decoding", "transform_s": "cropping", "augment_s": "augmenting"}


def _fits(ranking_csv: Path, loader_fits_csv: Path, model: str) -> pd.DataFrame:
    """The finalists' fits, fastest first."""
    ranking, fits = read_table(ranking_csv), read_table(loader_fits_csv)
    if fits.empty or ranking.empty:
        return fits.head(0)
    finalists = ranking.loc[ranking["stage"] == "confirm", [*CANDIDATE, "page_cache"]]
    return finalists.merge(fits[fits["model"] == model])


def _panels(
    loaders_csv: Path, fits: pd.DataFrame, fixed: str
) -> tuple[Figure, Iterator[tuple[Axes, Any, pd.DataFrame]]]:
    """A panel for each fit, with the rows that it was fitted to."""
    tuned = read_table(loaders_csv).query("stage == 'tune' and status == 'ok'")
    figure, axes = panels(len(fits), columns=4 if len(fits) in (4, 7, 8) else 3, size=(3.1, 2.5))
    rows = (tuned.merge(fits.iloc[[place]][[*CANDIDATE, "page_cache", fixed]]) for place in range(len(fits)))
    return figure, zip(axes, fits.itertuples(), rows, strict=True)


def _rates(rows: pd.DataFrame, along: str) -> "pd.Series[float]":
    sums = rows.groupby(along)[["samples", "seconds"]].sum()
    return sums["samples"] / sums["seconds"]


def _draw(axis: Axes, fit: Any, middle: Any, values: Any, curve: tuple[np.ndarray, np.ndarray], note: str) -> None:
    style = candidate_look(fit)
    axis.errorbar(
        middle.index, middle, np.abs([middle - values.min(), values.max() - middle]), linestyle="", capsize=2, **style
    )
    axis.plot(*curve, color=style["color"], linewidth=1, alpha=0.7)
    error = "" if math.isnan(fit.cv_error) else f"\nheld-out error {fit.cv_error:.0%}"
    axis.text(0.98, 0.04, note + error, transform=axis.transAxes, ha="right", size=8.5)
    axis.set_title(name_of(fit), fontsize=9)
    axis.set(xlim=(0, None), ylim=(0, None))


def fig_worker_scaling(ranking_csv: Path, loader_fits_csv: Path, loaders_csv: Path) -> Figure:
    fits = _fits(ranking_csv, loader_fits_csv, "worker_scaling")
    if fits.empty:
        return empty("No finalist was measured at two worker counts; see loaders.workers")
    figure, parts = _panels(loaders_csv, fits, "batch_size")
    for axis, fit, rows in parts:
        workers = np.linspace(0, rows["workers"].max() * 1.05, 100)
        curve = workers, np.fmin(fit.samples_per_s_per_worker * workers, fit.max_samples_per_s)
        note = f"saturates at {fit.saturation_workers:.1f}" if fit.saturation_workers > 0 else "no saturation shown"
        note = note if fit.points > 2 else "only two points"
        _draw(axis, fit, _rates(rows, "workers"), rows.groupby("workers")["samples_per_s"], curve, note)
        axis.set(xlabel="workers", ylabel="samples/s")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    best = next(fits.itertuples())
    limit: Any = best.saturation_workers
    end = f"stops gaining at {limit:.1f} workers" if limit > 0 else "was not shown to saturate"
    return headline(
        figure, f"{name_of(best)} gives {best.samples_per_s_per_worker:,.0f} samples/s per worker, and {end}"
    )


def fig_batch_time(ranking_csv: Path, loader_fits_csv: Path, loaders_csv: Path) -> Figure:
    fits = _fits(ranking_csv, loader_fits_csv, "batch_time")
    if fits.empty:
        return empty("No finalist was measured at two batch sizes; see loaders.batch_sizes")
    figure, parts = _panels(loaders_csv, fits, "workers")
    for axis, fit, rows in parts:
        sizes = np.array([0, rows["batch_size"].max() * 1.05])
        note = f"{format_seconds(fit.time_per_sample_s)} per sample\n+ {format_seconds(fit.time_fixed_s)} per batch"
        times = (1e3 * rows["batch_size"] / rows["samples_per_s"]).groupby(rows["batch_size"])
        rates, line = _rates(rows, "batch_size"), 1e3 * (fit.time_per_sample_s * sizes + fit.time_fixed_s)
        _draw(axis, fit, 1e3 * rates.index.to_series() / rates, times, (sizes, line), note)
        axis.set(xlabel="batch size", ylabel="ms per batch")
    best: Any = next(fits.itertuples())
    return headline(
        figure,
        f"A batch from {name_of(best)} takes {format_seconds(best.time_per_sample_s)} per sample, plus "
        f"{format_seconds(best.time_fixed_s)}",
    )


def fig_bottleneck(bottlenecks_csv: Path) -> Figure:
    table = read_table(bottlenecks_csv).query("stage == 'confirm'")
    if table.empty:
        return empty(NOTHING)
    table["augment_s"] = table["augment_s"].fillna(0).clip(upper=table["transform_s"])
    table["transform_s"] -= table["augment_s"]
    figure, (steps, limits) = panels(2, size=(5.6, 1.3 + 0.36 * len(table)), sharey=True)
    places, parts = np.arange(len(table)), table[list(_STEPS)]
    totals = parts.sum(axis=1).where(parts.notna().all(axis=1), table["cpu_s_per_sample"])
    left = np.zeros(len(table))
    for column, (name, colour) in _STEPS.items():
        share = 100 * (table[column] / totals).fillna(0).to_numpy()
        steps.barh(places, share, 0.62, left, color=colour, label=name if share.any() else None)
        left += share
    if (fused := left == 0).any():
        steps.barh(places[fused], 100, 0.62, color="#CCCCCC", label="fused steps")
    for place, total in enumerate(totals):
        steps.text(102, place, format_seconds(total), va="center", size=8.5)
    steps.set_yticks(places, [name_of(row) for row in table.itertuples()])
    steps.set(xlabel="share of a sample's processor time (%)", xlim=(0, 120), xticks=range(0, 101, 25))
    steps.invert_yaxis()

    marks = (
        ("samples_per_s", "measured", BLACK, "o"),
        ("decode_limit_samples_per_s", "bare decoding and cropping", ORANGE, "|"),
        ("disk_limit_samples_per_s", "the disk, cold, one reader", GREY, "x"),
    )
    for column, name, colour, marker in marks:
        limits.plot(
            table[column], places, marker, color=colour, label=name, markersize=12 if marker == "|" else 6, mew=1.6
        )
    limits.set(xscale="log", xlabel="samples/s")
    plain_log(limits.xaxis, (1, 3))
    for axis in (steps, limits):
        axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3 if axis is steps else 2, columnspacing=1)

    known = table.dropna(subset=list(_STEPS))
    if known.empty:
        return headline(figure, "The finalists' steps are fused, and cannot be timed apart")
    findings = []
    for _, row in known.iloc[sorted({0, len(known) - 1})].iterrows():
        step = str(row[list(_STEPS)].astype(float).idxmax())
        share = row[step] / row[list(_STEPS)].sum()
        findings.append(f"{_DOING.get(step) or _STEPS[step][0]} takes {share:.0%} of the time in {name_of(row)}")
    finding = ", and ".join(findings)
    return headline(figure, finding[0].upper() + finding[1:])
