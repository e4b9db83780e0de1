"""fig_throughput and fig_size_vs_speed, and the look that all loader figures share."""

from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from feedbench.loading.engines import ENGINES
from feedbench.loading.stores import STORES
from feedbench.presenting.figures.style import BLACK, GREY, MARKERS, empty, headline, look, panels, plain_log
from feedbench.studies.loaders.trial import CANDIDATE, IN_PLACE, SOURCE, label
from feedbench.tables.results import read_table
from feedbench.units import format_bytes

NOTHING = "No loader could be measured; tables/loaders.csv says why"
ENGINE_MARKERS = dict(zip(ENGINES, cycle(MARKERS)))


def store_colour(store: str) -> str:
    """The palette has eight colours. The stores after those take three of Paul Tol's muted ones."""
    muted = {"lance": "#332288", "litdata": "#882255", IN_PLACE: "#117733"}
    return muted.get(store) or str(look(store, tuple(STORES))["color"])


def candidate_look(row: Any) -> dict[str, Any]:
    """The store gives the colour, and the engine the marker."""
    own = look(row.store, tuple(STORES))
    return own if row.store == SOURCE else {"color": store_colour(row.store), "marker": ENGINE_MARKERS[row.engine]}


def name_of(row: Any) -> str:
    return label(row.store, row.encoding, row.engine)


def _leader(ranking: pd.DataFrame) -> Any:
    confirmed = ranking[ranking["stage"] == "confirm"]
    return next((confirmed if len(confirmed) else ranking).itertuples())


def fig_throughput(ranking_csv: Path, loaders_csv: Path) -> Figure:
    ranking, rows = read_table(ranking_csv), read_table(loaders_csv)
    if ranking.empty:
        return empty(NOTHING)
    figure, (axis,) = panels(size=(9.0, 0.9 + 0.21 * len(ranking)))
    cold = rows[(rows["status"] == "ok") & (rows["page_cache"] == "cold")].groupby(CANDIDATE)["samples_per_s"].median()
    row: Any
    for place, row in enumerate(ranking.itertuples()):
        style, final = candidate_look(row), row.stage == "confirm"
        axis.plot([row.low, row.high], [place] * 2, color=style["color"], linewidth=1.6 if final else 0.8)
        axis.plot(row.samples_per_s, place, markersize=8 if final else 4.5, **style)
        if row.page_cache == "warm" and (row.store, row.encoding, row.engine) in cold.index:
            axis.plot(cold[row.store, row.encoding, row.engine], place, "x", color=GREY, markersize=4)
        speedup = f"{row.speedup:.1f}×" if row.speedup > 0 else ""
        cells = (
            f"{row.samples_per_s:,.0f}" + " cold" * (row.page_cache == "cold"),
            speedup,
            f"{row.shuffle_quality:.2f}",
        )
        _beside(axis, place, cells, "bold" if final else "normal")
    if 0 < (confirmed := int((ranking["stage"] == "confirm").sum())) < len(ranking):
        axis.axhline(confirmed - 0.5, color=GREY, linewidth=0.8, linestyle="--")
    _beside(axis, -1.1, ("samples/s", "speed-up", "shuffle"), "normal")
    axis.set_yticks(range(len(ranking)), [name_of(row) for row in ranking.itertuples()], fontsize=8.5)
    rates = np.concatenate([ranking["samples_per_s"], cold.to_numpy()])
    axis.set(
        xscale="log", xlabel="samples/s", ylim=(len(ranking) - 0.4, -0.6), xlim=(rates.min() / 1.5, rates.max() * 1.5)
    )
    plain_log(axis.xaxis)
    if len(cold) and (ranking["page_cache"] == "warm").any():
        mark = Line2D([], [], color=GREY, marker="x", linestyle="", label="one cold pass")
        axis.legend(handles=[mark], loc="lower right")
    best = _leader(ranking)
    gain = f", {best.speedup:.1f} times the baseline" if best.speedup > 0 and best.store != SOURCE else ""
    ties = int(ranking["tied_with_best"].sum()) - 1
    tied = f" (tied with {ties} more)" if ties > 0 else ""
    return headline(figure, f"{name_of(best)} is the fastest{tied}: {best.samples_per_s:,.0f} samples/s{gain}")


def _beside(axis: Any, place: float, cells: tuple[str, ...], weight: str) -> None:
    for column, text in enumerate(cells):
        at = {"xycoords": axis.get_yaxis_transform(), "textcoords": "offset points", "annotation_clip": False}
        axis.annotate(text, (1, place), (52 + 48 * column, 0), ha="right", va="center", size=8.5, weight=weight, **at)


def fig_size_vs_speed(ranking_csv: Path) -> Figure:
    ranking = read_table(ranking_csv)
    if ranking.empty:
        return empty(NOTHING)
    ranking.loc[ranking["store"] == IN_PLACE, "encoding"] = "in place"
    figure, (axis,) = panels(size=(8.5, 4.4))
    row: Any
    for row in ranking.iloc[::-1].itertuples():
        style, final = candidate_look(row), row.stage == "confirm"
        if final:
            axis.plot([row.whole_bytes] * 2, [row.low, row.high], color=style["color"], linewidth=1.2)
        axis.plot(row.whole_bytes, row.samples_per_s, markersize=9 if final else 5, alpha=1 if final else 0.7, **style)
    for _, group in ranking[ranking["store"] != SOURCE].groupby("encoding"):
        top = group.sort_values("samples_per_s").iloc[-1]
        place = (top["whole_bytes"], top["samples_per_s"])
        axis.annotate(top["encoding"], place, (-9, 5), textcoords="offset points", ha="right", weight="bold")
    sizes, rates = ranking["whole_bytes"], ranking["samples_per_s"]
    axis.set(xscale="log", yscale="log", xlabel="disk for the whole dataset", ylabel="samples/s")
    axis.set(xlim=(sizes.min() / 2.5, sizes.max() * 1.5), ylim=(rates.min() / 1.4, rates.max() * 1.7))
    plain_log(axis.yaxis)
    plain_log(axis.xaxis)
    axis.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_bytes(size)))
    shown = [store for store in (IN_PLACE, *STORES, SOURCE) if (ranking["store"] == store).any()]
    handles = [Line2D([], [], color=store_colour(store), linewidth=5, label=store) for store in shown]
    handles += [
        Line2D([], [], color=BLACK, marker=marker, fillstyle="none", linestyle="", label=f"{engine} engine")
        for engine, marker in ENGINE_MARKERS.items()
        if (ranking["engine"] == engine).any()
    ]
    axis.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5))

    best, source = _leader(ranking), ranking.loc[ranking["store"] == SOURCE, "whole_bytes"]
    finding = f"The fastest, {best.encoding}, takes {format_bytes(best.whole_bytes)}"
    if len(source) and best.whole_bytes > source.iloc[0]:
        small = _leader(ranking[sizes <= source.iloc[0]])
        name = "the baseline" if small.store == SOURCE else small.encoding
        finding += f"; within the source's {format_bytes(source.iloc[0])}, {name} is the fastest"
    return headline(figure, finding)
