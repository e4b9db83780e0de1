"""fig_annotation_times, fig_workers and fig_filter."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter, StrMethodFormatter
from scipy.special import betaincinv

from feedbench.preparing.annotations.rules import RULES
from feedbench.presenting.figures.style import BLACK, BLUE, GREY, ORANGE, RED, empty, headline, panels, plain_log
from feedbench.tables.results import read_table
from feedbench.units import counted, format_seconds

_NAMED_CLASSES, _NAMED_WORKERS, _WORKERS_WITH_LINES = 15, 4, 60
_FEWEST_FOR_A_RATE = 5


def _label_log(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    plain_log(axis, (1,) if high > 60 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 4, 6, 8))
    if high > 1e5 * low:
        axis.set_major_locator(LogLocator(numticks=5))


def _label_counts(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, integer=True))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _duration(milliseconds: float) -> str:
    return format_seconds(milliseconds / 1000)


def fig_annotation_times(annotation_times_csv: Path, annotation_totals_csv: Path) -> Figure:
    bins, totals = read_table(annotation_times_csv), read_table(annotation_totals_csv)
    if bins.empty:
        return empty("No record has a time above 0")
    figure, (counts, rates) = panels(2, size=(4.8, 3.3))
    edges = np.append(bins["from_ms"], bins["to_ms"].iloc[-1])
    median, mean, longest = totals[["time_median_ms", "time_mean_ms", "time_max_ms"]].iloc[0]
    counts.stairs(bins["selected"], edges, fill=True, color=BLUE, label="selected")
    counts.stairs(bins["records"], edges, baseline=bins["selected"], fill=True, color=ORANGE, label="not selected")
    counts.axvline(median, ymax=0.84, color=BLACK, linewidth=1.2, label="median")
    counts.axvline(mean, ymax=0.84, color=BLACK, linewidth=1.2, linestyle=":", label="mean")
    counts.set(ylabel="records", title="Times above 0", ylim=(0, 1.25 * bins["records"].max()))
    _label_counts(counts.yaxis)
    counts.legend(loc="upper right", ncols=2)

    full = bins[bins["records"] >= _FEWEST_FOR_A_RATE]
    chosen, others = full["selected"].to_numpy(), (full["records"] - full["selected"]).to_numpy()
    # Clopper and Pearson's exact interval.
    low = np.nan_to_num(betaincinv(chosen, others + 1, 0.025), nan=0)
    high = np.nan_to_num(betaincinv(chosen + 1, others, 0.975), nan=1)
    middles = np.sqrt(full["from_ms"] * full["to_ms"])
    rates.vlines(middles, low, high, color=BLUE, alpha=0.5)
    rates.plot(middles, chosen / (chosen + others), "o", color=BLUE)
    rates.set(ylabel="selected", ylim=(-0.03, 1.03), title=f"Selection rate (bins of {_FEWEST_FOR_A_RATE} or more)")
    rates.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, shown in ((counts, bins), (rates, bins if full.empty else full)):
        axes.set(xscale="log", xlabel="time (ms)", xlim=(shown["from_ms"].min() / 1.2, shown["to_ms"].max() * 1.2))
        _label_log(axes.xaxis)
    timed = totals["timed_records"].iloc[0] / totals["records"].iloc[0]
    return headline(
        figure,
        f"{timed:.0%} of the records have a time above 0: the median is {_duration(median)}, the mean "
        f"{_duration(mean)} and the longest {_duration(longest)}",
    )


def fig_workers(workers_csv: Path) -> Figure:
    workers = read_table(workers_csv, ["worker_id", "reason"])
    if workers.empty:
        return empty("No record names a worker")
    figure, (speeds, loads) = panels(2, size=(4.8, 3.3), sharey=True)
    few, flagged = len(workers) <= _WORKERS_WITH_LINES, workers[workers["flagged"]]
    for group, colour, marker, label in (
        (workers[~workers["flagged"]], BLUE, "o", "not flagged"),
        (flagged, RED, "X", "flagged"),
    ):
        look: dict[str, Any] = {
            "color": colour,
            "marker": marker,
            "linewidths": 0,
            "s": 45 if marker == "X" else 28 if few else 9,
        }
        look["alpha"] = 0.9 if few or marker == "X" else 0.4
        speeds.scatter(group["time_median_ms"], group["selection_rate"], **look)
        loads.scatter(group["records"], group["selection_rate"], label=f"{label} ({len(group):,})", **look)
        if few:
            speeds.hlines(group["selection_rate"], group["time_q1_ms"], group["time_q3_ms"], color=colour, alpha=0.35)
    speeds.set(xlabel="median time (ms)", ylabel="selected", title="Speed", ylim=(-0.05, 1.1))
    loads.set(xlabel="records", title="Amount of work")
    speeds.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, values in ((speeds, workers["time_median_ms"]), (loads, workers["records"])):
        if values.notna().any():
            axes.set_xscale("log")
            axes.set_xlim(min(axes.get_xlim()[0], values.min() / 1.5), max(axes.get_xlim()[1], values.max() * 1.5))
            _label_log(axes.xaxis)
    _name_workers(speeds, flagged.dropna(subset="time_median_ms").nlargest(_NAMED_WORKERS, "records"))
    loads.legend(loc="center right", bbox_to_anchor=(1, 0.25), frameon=True)
    if flagged.empty:
        return headline(figure, f"No worker of {len(workers):,} is flagged")
    share = flagged["records"].sum() / workers["records"].sum()
    return headline(
        figure, f"Flagged: {len(flagged):,} of {counted(len(workers), 'worker')}, with {share:.1%} of all records"
    )


def _name_workers(axes: Axes, workers: pd.DataFrame) -> None:
    """One name for each selection rate, since names at the same height would run into each other."""
    for worker in workers[~workers["selection_rate"].round(1).duplicated()].itertuples():
        point = (worker.time_median_ms, worker.selection_rate)
        # The fastest lie at the edge, so a name runs towards the middle.
        side = "left" if worker.time_median_ms < np.sqrt(np.prod(axes.get_xlim())) else "right"
        axes.annotate(str(worker.worker_id)[:20], point, (0, 5), textcoords="offset points", ha=side, size=8, color=RED)


def fig_filter(filter_csv: Path) -> Figure:
    classes = read_table(filter_csv, ["split", "label"])
    removed = classes[list(RULES)].sum()
    removed, total = removed[removed > 0].sort_values(ascending=False), classes["samples"].sum()
    if removed.empty:
        return empty(f"The filter keeps all {total:,} samples")
    figure, (rules, shares) = panels(2, size=(4.8, 3.3))
    bars = rules.barh(removed.index.str.replace("_", " "), removed.to_numpy(), height=0.6, color=ORANGE)
    rules.bar_label(bars, fmt="{:,.0f}", padding=2)
    rules.set(xlabel="samples removed", title="By rule", xlim=(0, removed.max() * 1.2))
    rules.set_ylim(max(len(removed), 4) - 0.5, -0.5)
    _label_counts(rules.xaxis)

    classes = classes.assign(share=classes["kept"] / classes["samples"]).sort_values("share", kind="stable")
    losing = (classes["share"] < 0.5).to_numpy()
    if len(classes) <= _NAMED_CLASSES:
        names = [f"{row.split}/{row.label}".strip("/")[:26] or "all" for row in classes.itertuples()]
        bars = shares.barh(
            range(len(names)), classes["share"], 0.7, color=np.where(losing, RED, BLUE), tick_label=names
        )
        shares.bar_label(bars, [f"{row.kept:,} of {row.samples:,}" for row in classes.itertuples()], padding=2, size=8)
        shares.axvline(0.5, color=GREY, linestyle="--", linewidth=1, zorder=0.8)
        shares.set(xlabel="kept", xlim=(0, 1.3), xticks=np.linspace(0, 1, 5), ylim=(max(len(names), 4) - 0.5, -0.5))
        shares.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        places = np.arange(1, len(classes) + 1)
        shares.scatter(places, classes["share"], s=12, color=np.where(losing, RED, BLUE), linewidths=0)
        shares.axhline(0.5, color=GREY, linestyle="--", linewidth=1)
        shares.set(xlabel="classes, hardest hit first", ylabel="kept", ylim=(-0.03, 1.03))
        shares.yaxis.set_major_formatter(PercentFormatter(1))
        _label_counts(shares.xaxis)
    shares.set_title("By class")
    loss = f"; {counted(int(losing.sum()), 'class loses', 'classes lose')} more than half" if losing.any() else ""
    return headline(
        figure,
        f"The filter keeps {classes['kept'].sum() / total:.1%} of {counted(total, 'sample')}, and the rule "
        f'"{removed.index[0].replace("_", " ")}" removes the most{loss}',
    )
