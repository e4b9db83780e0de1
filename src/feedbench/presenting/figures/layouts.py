"""fig_layouts: layout and codec against pattern. fig_compression: size against speed."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from feedbench.presenting.figures.style import BLACK, GREY, RED, empty, headline, look, panels, plain_log
from feedbench.studies.layouts.choices import GOALS, LAYOUTS, LIBRARIES, PATTERNS
from feedbench.studies.layouts.ranking import best_per_file, describe, rounded
from feedbench.tables.results import read_table
from feedbench.units import format_bytes

_CODECS = ("none", "zlib", "blosc", "bzip2", "blosc2", "lzf", "blosc:lz4", "blosc:zstd")
_MARKERS = dict(zip(LAYOUTS, ("o", "s", "^"), strict=True))
_NOTHING = "No layout could be measured; the column `status` of layouts.csv says why"


def _load(layouts_csv: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All rows, and the good rows of the most files that can be ranked together, warm if there are any."""
    table = read_table(layouts_csv, text=("chunk_rows", "chunk_shape", "data", "file", "status"))
    good = table[table["status"] == "ok"]
    if not good.empty:
        good = good[good["data"] == good["data"].mode()[0]]
        good = good[good["page_cache"] == good["page_cache"].iloc[0]]
    return table, good


def _short(rate: float) -> str:
    scale, suffix = (1e6, "M") if rate >= 9.95e5 else (1e3, "k") if rate >= 995 else (1, "")
    return f"{float(f'{rate / scale:.2g}'):g}{suffix}"


def _first_goal(good: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Random reading matters most for training."""
    ranked = ((goal, best_per_file(good, goal)) for goal in reversed(GOALS))
    return next((goal, rows) for goal, rows in ranked if not rows.empty)


def _heat_map(axes: Axes, rows: pd.DataFrame, patterns: list[str], count: int, norm: LogNorm) -> None:
    rates = np.full((count, len(patterns)), np.nan)
    best = rows.groupby(["data", "pattern"])["samples_per_s"].transform("max") == rows["samples_per_s"]
    for (_, row), fastest in zip(rows.iterrows(), best, strict=True):
        x, y, rate = patterns.index(row["pattern"]), row["place"], row["samples_per_s"]
        rates[y, x] = rate
        if row["status"] == "ok":
            text, colour = _short(rate), "white" if norm(rate) > 0.55 else BLACK
        else:
            text, colour = ("skipped", GREY) if row["status"].startswith("skipped") else ("failed", RED)
        axes.text(x, y, text, color=colour, ha="center", va="center", fontsize=8.5)
        if fastest and count > 1:
            axes.add_patch(Rectangle((x - 0.47, y - 0.45), 0.94, 0.9, fill=False, color=RED, linewidth=1.6))
    axes.imshow(rates, norm=norm, cmap="Blues", aspect="auto")
    axes.set_xticks(range(len(patterns)), [name.replace("_", "\n") for name in patterns], fontsize=8.5)
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def fig_layouts(layouts_csv: Path) -> Figure:
    table, good = _load(layouts_csv)
    if good.empty:
        return empty(_NOTHING)
    table = table.assign(place=table.groupby(["file", "library"], sort=False).ngroup())
    files = table.drop_duplicates("place")
    patterns: list[str] = [pattern for pattern in PATTERNS if (table["pattern"] == pattern).any()]
    states = table.groupby("page_cache", sort=False)
    size = (3.4 / states.ngroups + max(2.2, 0.68 * len(patterns)), 0.8 + 0.27 * len(files))
    figure, all_axes = panels(states.ngroups, size=size, sharey=True)
    norm = LogNorm(table["samples_per_s"].min() / 1.5, table["samples_per_s"].max() * 1.5)
    for axes, (state, rows) in zip(all_axes, states, strict=True):
        _heat_map(axes, rows, patterns, len(files), norm)
        axes.set_title(f"samples/s with a {state} page cache")
        for place in np.flatnonzero(files["layout"].to_numpy()[1:] != files["layout"].to_numpy()[:-1]):
            axes.axhline(place + 0.5, color="white", linewidth=3)
    sizes = ["" if pd.isna(size) else f" · {format_bytes(size)}" for size in files["file_bytes"]]
    labels = [describe(row) + size for (_, row), size in zip(files.iterrows(), sizes, strict=True)]
    all_axes[0].set_yticks(range(len(files)), labels, fontsize=8.5)
    goal, ranked = _first_goal(good)
    best, slowest = ranked.iloc[0], ranked["samples_per_s"].iloc[-1]
    finding = f"{goal.capitalize()} reads of {best['data']} reach {rounded(best['samples_per_s'])} samples/s with "
    against = f"; the slowest file gives {rounded(slowest)}" if len(ranked) > 1 else ""
    return headline(figure, f"{finding}{describe(best)}{against}")


def _style(row: Any) -> dict[str, Any]:
    colour = look("zlib" if row["codec"] == "gzip" else row["codec"], _CODECS)["color"]
    face = colour if row["library"] == LIBRARIES[0] else "white"
    return {"color": colour, "marker": _MARKERS[row["layout"]], "markerfacecolor": face, "markersize": 6.5}


def _legend(good: pd.DataFrame) -> list[Line2D]:
    def entry(label: str, colour: str = GREY, marker: str = "o", **style: Any) -> Line2D:
        return Line2D([], [], linestyle="", label=label, color=colour, marker=marker, **style)

    codecs = good["codec"].replace("gzip", "zlib").unique()
    return [
        *(entry(name.replace("zlib", "zlib, gzip", name == "zlib"), look(name, _CODECS)["color"]) for name in codecs),
        *(entry(name, marker=_MARKERS[name]) for name in good["layout"].unique()),
        *(
            entry(name, BLACK, markerfacecolor=BLACK if name == LIBRARIES[0] else "white")
            for name in good["library"].unique()
        ),
    ]


def _trade(good: pd.DataFrame) -> str:
    goal, ranked = _first_goal(good)
    fastest, smallest = ranked.iloc[0], ranked.nsmallest(1, "file_bytes").iloc[0]
    size = f"{smallest['file_bytes'] / smallest['data_bytes']:.0%} of the data's size"
    if smallest["file_bytes"] > 0.98 * fastest["file_bytes"]:
        return f"No file is clearly smaller than the fastest for {goal} reads: {describe(fastest)}"
    speed = 100 * smallest["samples_per_s"] / fastest["samples_per_s"]
    return (
        f"The smallest file ({describe(smallest)}) takes {size}, and keeps {float(f'{speed:.2g}'):g}% of the best "
        f"speed of {goal} reads"
    )


def fig_compression(layouts_csv: Path) -> Figure:
    table, good = _load(layouts_csv)
    if good.empty:
        return empty(_NOTHING)
    goals = {goal: ranked for goal in GOALS if not (ranked := best_per_file(good, goal)).empty}
    figure, all_axes = panels(len(goals), size=(4.6, 3.8))
    for axes, (goal, ranked) in zip(all_axes, goals.items(), strict=True):
        sizes, rates = 100 * ranked["file_bytes"] / ranked["data_bytes"], ranked["samples_per_s"]
        for size, (_, row) in zip(sizes, ranked.iterrows(), strict=True):
            style = _style(row)
            axes.vlines(size, row["samples_per_s_low"], row["samples_per_s_high"], style["color"], alpha=0.5, lw=1)
            axes.plot(size, row["samples_per_s"], **style)
            if row["layout"] == "single_array" and row["chunk_rows"] != "auto":
                place = (size, row["samples_per_s"])
                shift, side = (-5, "right") if row["library"] == LIBRARIES[0] else (5, "left")
                axes.annotate(row["chunk_rows"], place, (shift, -3), textcoords="offset points", size=7.5, ha=side)
        axes.axvline(100, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
        axes.set(xscale="log", yscale="log", xlabel="file size (% of the data)", ylabel="samples/s")
        low, high = min(sizes.min(), 100) / 1.08, max(sizes.max(), 100) * 1.08
        axes.set(xlim=(low, high), ylim=(rates.min() / 2.5, rates.max() * 2.5))
        axes.set_title(f"{goal}, {good['page_cache'].iloc[0]}")
        plain_log(axes.xaxis, (1, 2, 5) if high > 6 * low else (1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9))
        plain_log(axes.yaxis, (1,) if rates.max() > 50 * rates.min() else (1, 2, 5))
    numbered = ((good["layout"] == "single_array") & (good["chunk_rows"] != "auto")).any()
    title = "Numbers are\nrows per chunk" if numbered else None
    figure.legend(handles=_legend(good), loc="outside right center", title=title)
    among = f" (among files of {good['data'].iloc[0]})" if table["data"].nunique() > 1 else ""
    return headline(figure, _trade(good) + among)
