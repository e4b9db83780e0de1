"""fig_step_time, fig_memory, fig_training_throughput and fig_methods, each with a panel per network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from feedbench.fitting.memory_saving import POOR_CV_ERROR
from feedbench.presenting.figures.style import BLACK, empty, headline, look, panels, plain_log
from feedbench.tables.results import read_table
from feedbench.units import counted

_NAMES = ["network", "variant", "method"]
_METHODS = ("ckpt", "quantize", "swap", "cpu-off", "L4bit-swap", "L1_ckpt", "swap_ckpt", "dtr", "L4bit", "L1")
_MOST_PANELS = 12
_MOST_BARS = 16


@dataclass(frozen=True)
class _Tables:
    fits: pd.DataFrame
    points: pd.DataFrame
    predictions: pd.DataFrame


def _table(path: Path) -> pd.DataFrame:
    return read_table(path, [*_NAMES, "group"])


def _each(fits: pd.DataFrame) -> list[Any]:
    return list(fits.itertuples())


def _of(table: pd.DataFrame, fit: Any, column: str) -> pd.DataFrame:
    return table[(table[_NAMES] == [fit.network, fit.variant, fit.method]).all(axis=1) & table[column].notna()]


def _best_variants(fits: pd.DataFrame) -> pd.DataFrame:
    """A method with a setting of its own, such as a budget, would fill the panel with lines of one colour."""
    ranked = fits.sort_values("best_samples_per_s", ascending=False, kind="stable")
    return ranked.drop_duplicates(["group", "method"]).sort_index()


def _grouped(fits: pd.DataFrame, height: float, *notes: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    shown = _best_variants(fits)
    groups = list(shown.groupby("group", sort=False))
    figure, axes = panels(min(len(groups), _MOST_PANELS), columns=2 if len(groups) == 4 else 3, size=(4.6, height))
    for panel, (name, _) in zip(axes, groups, strict=False):
        panel.set_title(str(name)[:55])
    if len(shown) < len(fits):
        notes += ("Of a method with several variants, the fastest is shown.",)
    if len(groups) > _MOST_PANELS:
        notes += (f"These are the first {_MOST_PANELS} of {len(groups)} panels; choose others with training.where.",)
    if notes:
        figure.supxlabel("\n".join(notes), fontsize=8.5)
    return figure, [(panel, rows) for panel, (_, rows) in zip(axes, groups, strict=False)]


def _draw_series(panel: Axes, tables: _Tables, fit: Any, column: str, scale: float) -> None:
    style = look(fit.method, _METHODS)
    points, curve = _of(tables.points, fit, column), _of(tables.predictions, fit, column)
    panel.plot(points["batch_size"], points[column] * scale, ls="", ms=3 if len(points) > 10 else 5, **style)
    x, y = curve["batch_size"], curve[column] * scale
    outside = curve["memory_extrapolated" if column == "memory_bytes" else "time_extrapolated"].astype(bool)
    # A curve that the decision does not rely on is only hinted at.
    faint = column != "memory_bytes" and fit.basis == "measured"
    line = {"color": style["color"], "lw": 0.6 if faint else 1.3, "alpha": 0.5 if faint else 1}
    panel.plot(x, y, ls=":", **line)
    panel.plot(x, y.mask(outside), **line)
    poor = faint or (column == "memory_bytes" and fit.memory_cv_error > POOR_CV_ERROR)
    # One wide band or one slow repeat must not set the scale of the panel.
    limits = panel.dataLim.frozen()
    if not poor and len(curve):
        low, high = (curve[f"{column}_{end}"] * scale for end in ("low", "high"))
        panel.fill_between(x, low, high, color=style["color"], alpha=0.13, lw=0)
    if column != "memory_bytes" and len(points) <= 10:
        ends = [points["fastest_s"], points["slowest_s"]]
        ends = [end * scale if column == "step_time_s" else points["batch_size"] / end for end in ends]
        panel.vlines(points["batch_size"], ends[0], ends[1], color=style["color"], lw=0.8)
    panel.dataLim.set(limits)


def _curves(
    tables: _Tables, fits: pd.DataFrame, column: str, scale: float, label: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    figure, groups = _grouped(fits, 3.4)
    for panel, rows in groups:
        for fit in _each(rows):
            _draw_series(panel, tables, fit, column, scale)
        panel.set(xlabel="batch size", ylabel=label)
    return figure, groups


def _legend(groups: list[tuple[Axes, pd.DataFrame]], **others: dict[str, Any]) -> None:
    methods = dict.fromkeys(method for _, rows in groups for method in rows["method"])
    entries = {name[:24]: look(name, _METHODS) for name in methods} | {"extrapolated": {"color": BLACK, "ls": ":"}}
    entries |= {name.replace("_", " "): {"color": BLACK, **style} for name, style in others.items()}
    rightmost = max((panel for panel, _ in groups), key=lambda panel: panel.get_position().x0)
    handles = [Line2D([], [], **style) for style in entries.values()]
    rightmost.legend(handles, list(entries), loc="upper left", bbox_to_anchor=(1.02, 1))


def _logarithmic(panel: Axes, name: str) -> None:
    panel.set(**{f"{name}scale": "log"})
    low, high = getattr(panel.dataLim, f"interval{name}")
    plain_log(getattr(panel, f"{name}axis"), (1,) if high > 300 * low else (1, 2, 5))


def fig_step_time(fits_csv: Path, points_csv: Path, predictions_csv: Path) -> Figure:
    tables = _Tables(_table(fits_csv), _table(points_csv), _table(predictions_csv))
    fits = tables.fits[tables.fits["time_points"] > 0]
    if fits.empty:
        return empty("No step time was measured")
    figure, groups = _curves(tables, fits, "step_time_s", 1e3, "step time (ms)")
    for panel, _ in groups:
        _logarithmic(panel, "x")
        _logarithmic(panel, "y")
    _legend(groups)
    fitted = fits[fits["cv_error"].notna()]
    if fitted.empty:
        return headline(figure, "Too few batch sizes were timed for a fit")
    knees = ((fitted["model"] == "knee") & (fitted["knee_batch"] > 0)).sum()
    return headline(
        figure,
        f"Held-out step times are predicted to {fitted['cv_error'].median():.1%} (median); {knees} of {len(fitted)} "
        "series level off at small batches",
    )


def fig_memory(fits_csv: Path, points_csv: Path, predictions_csv: Path) -> Figure:
    tables = _Tables(_table(fits_csv), _table(points_csv), _table(predictions_csv))
    fits = tables.fits[tables.fits["memory_points"] > 0]
    if fits.empty:
        return empty("No peak memory was recorded")
    unit, size = ("GiB", 2**30) if tables.points["memory_bytes"].max() > 2**31 else ("MiB", 2**20)
    figure, groups = _curves(tables, fits, "memory_bytes", 1 / size, f"peak memory ({unit})")
    budget = fits["budget_bytes"].max() / size
    dashed: dict[str, Any] = {"ls": "--", "lw": 1}
    savings = []
    for panel, rows in groups:
        if budget > 0:
            panel.axhline(budget, color=BLACK, **dashed)
        panel.set(xlim=(0, None), ylim=(0, 1.08 * panel.dataLim.y1))
        slopes, plain = rows["memory_per_sample_bytes"], rows["method"] == "baseline"
        if slopes[plain].max() > 0:
            savings += list(1 - slopes[~plain].dropna() / slopes[plain].max())
    _legend(groups, **({"usable_memory": dashed} if budget > 0 else {}))
    if savings:
        span = " to ".join(dict.fromkeys(f"{saving:.0%}" for saving in (min(savings), max(savings))))
        return headline(figure, f"Against the baseline, the methods save {span} of the memory per sample")
    slope = fits["memory_per_sample_bytes"].median() / 2**20
    return headline(figure, f"A sample takes {slope:.3g} MiB (median)" if slope > 0 else "No memory model is fitted")


def fig_training_throughput(fits_csv: Path, points_csv: Path, predictions_csv: Path) -> Figure:
    tables = _Tables(_table(fits_csv), _table(points_csv), _table(predictions_csv))
    fits = tables.fits[tables.fits["time_points"] > 0]
    if fits.empty:
        return empty("No throughput was measured")
    figure, groups = _curves(tables, fits, "samples_per_s", 1, "samples per second")
    ring: dict[str, Any] = {"marker": "o", "ms": 11, "mfc": "none", "ls": ""}
    for panel, rows in groups:
        for fit in _each(rows[rows["best_batch"] > 0]):
            panel.plot(fit.best_batch, fit.best_samples_per_s, color=look(fit.method, _METHODS)["color"], **ring)
        _logarithmic(panel, "x")
        panel.set_ylim(0, 1.1 * panel.dataLim.y1)
    _legend(groups, best_that_fits=ring)
    decided = fits[fits["best_batch"] > 0]
    if decided.empty:
        return headline(figure, "No series has a fitted throughput at a batch that fits into the memory")
    # Without a fitted baseline beside it, a method has beaten nothing.
    decided = decided[decided["speedup"].notna()]
    if decided.empty:
        return headline(figure, "No memory-saving method has a fitted baseline to compare with")
    proven = decided[(decided["method"] == "baseline") | (decided["verdict"] == "pays")]
    winners = proven.loc[proven.groupby("group")["best_samples_per_s"].idxmax()]
    if len(winners) > 1:
        count = (winners["method"] == "baseline").sum()
        return headline(figure, f"No method is shown to beat the baseline for {count} of {len(winners)} networks")
    best = winners.iloc[0]
    rate = f"{best['best_samples_per_s']:,.{0 if best['best_samples_per_s'] >= 100 else 1}f}"
    where = f" on {best['group']}" if len(groups) > 1 else ""
    found = f"at batch {best['best_batch']:,.0f}: {rate} samples/s"
    if best["method"] == "baseline" and (decided["verdict"] == "undecided").any():
        return headline(figure, f"No method{where} is shown to beat the baseline {found}")
    return headline(figure, f"The best{where} is {best['method']} {found}")


def _draw_bars(panel: Axes, rows: pd.DataFrame, reach: float, slots: int) -> None:
    rows = rows.nlargest(slots, "speedup")
    for place, fit in enumerate(_each(rows)):
        length = min(fit.speedup, reach)
        alpha = 0.3 if fit.verdict == "undecided" else 0.75
        panel.barh(place, length, 0.62, color=look(fit.method, _METHODS)["color"], alpha=alpha)
        panel.hlines(place, min(fit.speedup_low, reach), min(fit.speedup_high, reach), color=BLACK, lw=1.2)
        if fit.speedup_high > reach:
            panel.plot(reach, place, ">", color=BLACK, ms=4)
        paper = f"  paper {fit.paper_ratio:.2f}" if np.isfinite(fit.paper_ratio) else ""
        text = f"{fit.speedup:.2f}×{paper}" if np.isfinite(fit.speedup) else "the baseline does not fit"
        weight = "bold" if fit.verdict == "pays" else None
        panel.text(1.03 * reach, place, text, va="center", fontsize=8.5, weight=weight)
    panel.axvline(1, color=BLACK, lw=1, ls="--")
    panel.set_yticks(range(len(rows)), rows["method"].str[:24], fontsize=8.5)
    panel.set_xticks(np.arange(0, reach, 0.5 if reach < 3 else np.ceil(reach / 5)))
    panel.set(xlim=(0, 1.75 * reach), ylim=(slots - 0.4, -0.6), xlabel="best throughput over the baseline's")
    panel.grid(False, axis="y")


def fig_methods(fits_csv: Path) -> Figure:
    fits = _table(fits_csv)
    fits = fits[(fits["method"] != "baseline") & fits["speedup"].notna()]
    if fits.empty:
        return empty("No memory-saving method has a fitted baseline to compare with")
    slots = min(fits.groupby("group")["method"].nunique().max(), _MOST_BARS)
    key = ["paper: PAPAYA's score over its break-even point, which also pays above 1."]
    key = key if np.isfinite(fits["paper_ratio"]).any() else []
    key += ["A pale bar is undecided: its interval includes 1."] if (fits["verdict"] == "undecided").any() else []
    figure, groups = _grouped(fits, 1.1 + 0.25 * slots, *key)
    fits = _best_variants(fits)
    reach = 1.15 * max([1, *fits.loc[np.isfinite(fits["speedup"]), "speedup"]])
    for panel, rows in groups:
        _draw_bars(panel, rows, reach, slots)
    paying, open_cases = fits[fits["verdict"] == "pays"], (fits["verdict"] == "undecided").sum()
    undecided = f"{open_cases} of {counted(len(fits), 'case')} {'is' if open_cases == 1 else 'are'} undecided"
    best = (paying if len(paying) else fits).nlargest(1, "speedup").iloc[0]
    if paying.empty and open_cases:
        return headline(figure, f"No method is shown to pay; {undecided}")
    if paying.empty:
        return headline(figure, f"No method pays: the best, {best['method']}, reaches {best['speedup']:.2f}×")
    gain = f"at {best['speedup']:.2f}×" if np.isfinite(best["speedup"]) else "where the baseline does not fit"
    return headline(
        figure,
        f"Saving memory pays in {len(paying)} of {counted(len(fits), 'case')}, most with {best['method']} on "
        f"{best['group']}, {gain}{f'; {undecided}' * bool(open_cases)}",
    )
