"""fig_collectives, fig_timeline, fig_scaling and fig_sparsity."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator, PercentFormatter

from feedbench.fitting.rank_counts import Curve, Layout
from feedbench.presenting.figures.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    SKY,
    empty,
    headline,
    labelled_lines,
    look,
    panels,
    plain_log,
)
from feedbench.studies.network.findings import top_k_outcome
from feedbench.studies.network.fits import TEXT, curves_of
from feedbench.studies.network.scenarios import TOP_K
from feedbench.tables.results import read_table
from feedbench.units import format_bytes, format_seconds

_SCHEDULES = {
    "no_overlap": "no overlap",
    "per_layer": "a message per layer",
    "one_bucket": "one bucket",
    "ddp_default": "DDP, default",
    "ddp_recommended": "DDP, recommended",
    "mg_wfbp": "MG-WFBP",
    "optimum": "dense optimum",
    "topk_per_layer": "top-k per layer",
    "topk_omgs": "top-k merged (OMGS)",
    "topk_adaptive": "top-k, density per layer",
}
_ACTIVITIES = {
    "forward": SKY,
    "backward": BLUE,
    "selection": PINK,
    "contention": GREEN,
    "update": GREY,
    "message": ORANGE,
}
_SELECTORS = {"top_k": "exact top-k", "gaussian_k": "Gaussian-k", "sigma_rule": "σ rule"}
_MOST_CURVES = 8


def _table(path: Path) -> pd.DataFrame:
    return read_table(path, [*TEXT, "schedule", "series", "name"])


def _layout(row: pd.Series) -> Layout:
    return Layout(int(row["ranks"]), int(row["nodes"]))


def _rows_of(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    return table[(table["ranks"] == layout.ranks) & (table["nodes"] == layout.nodes)]


def _nothing_scheduled(schedules: pd.DataFrame) -> Figure:
    reason = schedules["status"].iloc[-1] if len(schedules) else "there are no timings of all-reduce or all-gather"
    return empty(f"No prediction: {'nothing is sent or selected' if reason == 'ok' else reason}")


def _draw_curve(axes: Axes, curve: Curve, timings: pd.DataFrame, label: str, style: dict[str, str]) -> None:
    own = _rows_of(timings, curve.layout).query("source == @curve.source and collective == @curve.collective")
    if len(own):
        times = own.groupby("bytes")["seconds"].agg(["min", "median", "max"])
        axes.vlines(times.index, times["min"], times["max"], color=style["color"], linewidth=0.7, alpha=0.6)
        size = 4 if len(times) < 60 else 2
        axes.plot(times.index, times["median"], linestyle="", markersize=size, alpha=0.55, **style)  # type: ignore[arg-type]
    least, most = (1024, 2**30) if curve.preset else curve.sizes
    for segment, end in curve.cost.ranges():
        sizes = np.geomspace(max(segment.from_bytes, least), min(end - 1, most), 40)
        axes.plot(sizes, curve.cost.times(sizes), color=style["color"], linestyle="--" if curve.preset else "-")
    axes.add_line(Line2D([], [], color=style["color"], marker="" if curve.preset else style["marker"], label=label))


def fig_collectives(collectives_csv: Path, network_fits_csv: Path) -> Figure:
    fits, timings = _table(network_fits_csv), _table(collectives_csv)
    curves = curves_of(fits)
    if not curves:
        return empty("No collective has timings at two or more sizes")
    present = list(dict.fromkeys(curve.collective for curve in curves))
    names = [name for name in ("all_reduce", "all_gather") if name in present] or present[:2]
    labels = {curve: f"{curve.source[-34:]}, {curve.layout}" for curve in curves if curve.collective in names}
    known = tuple(dict.fromkeys(labels.values()))[:_MOST_CURVES]
    figure, all_axes = panels(len(names), size=(4.8, 3.7), sharey=True)
    for axes, name in zip(all_axes, names, strict=True):
        axes.set(xscale="log", yscale="log", title=name.replace("_", "-"))
        axes.set_xlabel("total gathered size" if name == "all_gather" else "message size")
        for curve, label in labels.items():
            if curve.collective == name and label in known:
                _draw_curve(axes, curve, timings, label, look(label, known))
        for axis, unit in ((axes.xaxis, format_bytes), (axes.yaxis, format_seconds)):
            axis.set_major_locator(LogLocator(numticks=6 if axis is axes.xaxis else 10))
            axis.set_major_formatter(FuncFormatter(lambda value, _, unit=unit: unit(value)))
            axis.set_minor_formatter(NullFormatter())
    all_axes[0].set_ylabel("time")
    entries = labelled_lines(*all_axes)
    more = len(set(labels.values())) - len(known)
    title = f"{more} more in tables/network_fits.csv" if more else None
    figure.legend(handles=entries, loc="outside lower center", ncols=min(2, len(entries)), title=title)
    judged = fits[fits["collective"].isin(names)].dropna(subset="cv_error")
    if all(curve.preset for curve in curves):
        return headline(figure, f"The published times of the preset {curves[0].source}; nothing was measured here")
    if judged.empty:
        return headline(figure, "The timings have too few sizes to test their fits")
    return headline(
        figure,
        f"The fits are at most {judged['cv_error'].max():.1%} off on held-out sizes; one plain line is up to "
        f"{judged['line_cv_error'].max():.0%} off",
    )


def fig_timeline(timeline_csv: Path, schedules_csv: Path) -> Figure:
    spans, schedules = _table(timeline_csv), _table(schedules_csv)
    if spans.empty:
        return _nothing_scheduled(schedules)
    layout = _layout(spans.iloc[0])
    rows = _rows_of(schedules, layout).set_index("schedule")
    figure, (axes,) = panels(size=(9, 0.45 * len(rows) + 0.5))
    # One hopeless schedule must not squeeze the others into a corner.
    limit = 1e3 * min(rows["iteration_s"].max(), 4 * rows["iteration_s"].median())
    for place, (name, row) in enumerate(rows.iterrows()):
        for activity, colour in _ACTIVITIES.items():
            own = spans[(spans["schedule"] == name) & (spans["activity"] == activity)]
            bars = [(start, min(end, limit) - start) for start, end in 1e3 * own[["start_s", "end_s"]].to_numpy()]
            bars = [bar for bar in bars if bar[1] > 0]
            lane, shades = (place, [colour, RED]) if activity == "message" else (place - 0.36, [colour])
            axes.broken_barh(bars, (lane, 0.36), facecolors=shades, linewidth=0)
        end = 1e3 * row["iteration_s"]
        axes.text(
            min(end, limit) + limit / 100, place, f"{'→ ' * int(end > limit)}{format_seconds(end / 1e3)}", va="center"
        )
    cap = rows["bucket_cap_mb"].max()
    names = _SCHEDULES | {"ddp_recommended": f"DDP, recommended ({'default' if pd.isna(cap) else f'{cap:g} MiB'})"}
    axes.set_yticks(range(len(rows)), [names[name] for name in rows.index])
    axes.set(xlabel="time (ms)", xlim=(0, limit * 1.13), ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="y", visible=False)
    patches = [
        Patch(color=colour, label=activity)
        for activity, colour in _ACTIVITIES.items()
        if activity in set(spans["activity"])
    ]
    figure.legend(handles=[*patches, Patch(color=RED, label="next message")], loc="outside lower center", ncols=7)
    times = rows["iteration_s"].map(format_seconds)
    return headline(
        figure,
        f"With {layout}, an iteration takes a predicted {times['ddp_recommended']} with DDP, {times['optimum']} with "
        f"the best buckets and {times['no_overlap']} with no overlap",
    )


def _draw_scaling(axes: Axes, rows: pd.DataFrame, colour: str, label: str, line: str) -> None:
    if rows.empty:
        return
    beyond = rows["extrapolated"].astype(bool)
    axes.plot(rows["ranks"], rows["efficiency"], color=colour, linestyle=line, marker="o", label=label)
    axes.vlines(rows["ranks"], rows["efficiency_low"], rows["efficiency_high"], color=colour, linewidth=0.8)
    axes.plot(rows["ranks"][beyond], rows["efficiency"][beyond], "o", color=colour, markerfacecolor="white")


def fig_scaling(scaling_csv: Path) -> Figure:
    table = _table(scaling_csv)
    known = table.dropna(subset="efficiency")
    if not (known["ranks"] > 1).any():
        return empty(f"No scaling forecast: {table['note'].iloc[-1]}")
    figure, (axes,) = panels(size=(8, 4))
    forecast, scheduled = (known[known["series"] == series] for series in ("forecast", "scheduled"))
    for preset, colour, caution in (("10gbe-allreduce", GREEN, ""), ("1gbe", PINK, " (its α at 16 was tuned)")):
        _draw_scaling(axes, known[known["series"] == preset], colour, f"for comparison: preset {preset}{caution}", ":")
    if (forecast["ranks"] > 1).any():
        per_node = _layout(forecast.iloc[-1]).per_node
        _draw_scaling(axes, forecast, BLUE, f"recommended cap, up to {per_node} per node", "-")
        if forecast["bucket_cap_mb"].notna().any():
            axes.plot(
                forecast["ranks"], forecast["default_efficiency"], "--", color=GREY, label="default cap", zorder=1
            )
    for _, row in scheduled.iterrows():
        label = f"{row['source'][-34:]}, {_layout(row)}" if len(scheduled) <= 4 else None
        face = "white" if row["extrapolated"] else ORANGE
        axes.plot(row["ranks"], row["efficiency"], "D", color=ORANGE, markerfacecolor=face, label=label, markersize=7)
        axes.vlines(row["ranks"], row["efficiency_low"], row["efficiency_high"], color=ORANGE, linewidth=0.8)
    axes.plot([], [], "o", color=BLACK, markerfacecolor="white", label="hollow: extrapolated")
    axes.set(xscale="log", xlabel="ranks", ylabel="predicted efficiency", ylim=(0, 1.05))
    counts = np.unique(table["ranks"])
    axes.set_xticks(counts[:: len(counts) // 15 + 1], [f"{count:,}" for count in counts[:: len(counts) // 15 + 1]])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(handles=labelled_lines(axes), loc="outside lower center", ncols=2)
    own = pd.concat([scheduled, forecast]).query("ranks > 1").sort_values("ranks", kind="stable")
    lacking = "; more nodes need a multi-node log" if table["note"].str.contains("multi-node").any() else ""
    if own.empty:
        return headline(figure, f"Only the presets give a forecast{lacking}")
    last = own.iloc[-1]
    doubt = " (extrapolated)" if last["extrapolated"] else " (assumed)" if last["basis"] == "assumed" else ""
    return headline(
        figure, f"DDP keeps a predicted {last['efficiency']:.0%} efficiency with {_layout(last)}{doubt}{lacking}"
    )


def _draw_selection(times: Axes, achieved: Axes, selection: pd.DataFrame) -> None:
    for place, (name, label) in enumerate(_SELECTORS.items()):
        rows, style = selection[selection["method"] == name], look(name, tuple(_SELECTORS))
        times.plot(rows["density"], 1e3 * rows["seconds"], label=label, **style)
        achieved.plot(
            rows["density"], rows["achieved_density"] / rows["density"], label=label, zorder=5 - place, **style
        )
    times.set(xscale="log", xlabel="wanted density", ylabel="time (ms)", title="Selecting from every gradient")
    times.set_ylim(0, 1.1e3 * selection["seconds"].max())
    achieved.set(xscale="log", xlabel="wanted density", ylabel="achieved over wanted density", title="What is kept")
    achieved.set_ylim(bottom=0)
    for axes in (times, achieved):
        plain_log(axes.xaxis, (1,))
        axes.legend()


def fig_sparsity(
    sparsity_csv: Path, schedules_csv: Path, layer_densities_csv: Path, selection_csv: Path | None
) -> Figure:
    sweep, schedules, layers = _table(sparsity_csv), _table(schedules_csv), _table(layer_densities_csv)
    if sweep.empty:
        return _nothing_scheduled(schedules)
    selection = _table(selection_csv) if selection_csv else pd.DataFrame()
    figure, (times, hidden, *rest) = panels(4 if len(selection) else 2, columns=2, size=(4.6, 3.1))
    layout = _layout(sweep.iloc[0])
    rows = _rows_of(schedules, layout).set_index("schedule")
    dense = rows["iteration_s"]["optimum"]
    for name, colour, marker in (("topk_per_layer", PINK, "D"), ("topk_omgs", RED, "P")):
        own = sweep[sweep["schedule"] == name]
        times.plot(own["density"], 1e3 * own["iteration_s"], color=colour, marker=marker, label=_SCHEDULES[name])
    times.axhline(1e3 * dense, color=BLACK, linestyle="--", label=_SCHEDULES["optimum"])
    times.set(xscale="log", xlabel="density", ylabel="iteration (ms)", title="Predicted iteration time")
    times.set_ylim(0, 1.1e3 * max(dense, min(sweep["iteration_s"].max(), 3 * sweep["iteration_s"].median())))
    plain_log(times.xaxis, (1,))
    times.legend(loc="best", frameon=True, edgecolor="none")

    for fits, colour, marker, label in ((True, BLUE, "o", "hidden"), (False, RED, "x", "not hidden even at 0.001")):
        own = layers[layers["hidden"] == fits]
        hidden.plot(own.index + 1, own["density"], marker, color=colour, label=label, markersize=3.5)
    hidden.set(
        yscale="log", ylim=(6e-4, 1.6), xlabel="tensor, in the order of readiness", ylabel="density (1 is dense)"
    )
    hidden.set_title("The density that compute can hide")
    hidden.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    plain_log(hidden.yaxis, (1,))
    # Without a frame, its markers would pass for tensors.
    hidden.legend(loc="center left", frameon=True)
    if rest:
        _draw_selection(rest[0], rest[1], selection)
    best = rows.loc[list(TOP_K)].nsmallest(1, "iteration_s").iloc[0]
    sparse, density = best["iteration_s"], best["density"]
    return headline(
        figure,
        f"Top-k at density {density:g} {top_k_outcome(best['verdict'], sparse, dense)} with {layout}: "
        f"{format_seconds(sparse)} against {format_seconds(dense)} dense. Its effect on accuracy is not modelled",
    )
