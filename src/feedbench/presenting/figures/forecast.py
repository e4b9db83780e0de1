"""fig_forecast: which part limits how many accelerators, and how the forecast compares with a measurement."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from feedbench.presenting.figures.loaders import NOTHING, candidate_look, name_of
from feedbench.presenting.figures.style import BLACK, RED, empty, headline, panels, plain_log
from feedbench.studies.advice.supply import TARGET_UTILISATION
from feedbench.tables.results import read_table
from feedbench.units import counted


def _limits(axis: Axes, table: pd.DataFrame) -> None:
    first = table[table["role"] == table["role"].iloc[0]]
    counts, facts = first["accelerators"], first.iloc[0]
    compute = f"compute: {facts['demand_source']} ({facts['compute_basis']})"
    axis.plot(counts, first["compute_samples_per_s"] / counts, color=BLACK, linewidth=2, label=compute)
    if first["network_samples_per_s"].notna().any():
        bases = "/".join(first.loc[first["network_samples_per_s"].notna(), "network_basis"].unique())
        axis.plot(counts, first["network_samples_per_s"] / counts, "X-", color=RED, label=f"network ({bases})")
    for (role, rows), line in zip(table.groupby("role", sort=False), ("-", "--", ":"), strict=False):
        row = rows.iloc[0]
        name = name_of(row) if role == "baseline" else f"{role}: {name_of(row)}"
        rates = rows["loader_samples_per_s"] / rows["accelerators"]
        axis.plot(
            rows["accelerators"], rates, linestyle=line, label=f"{name} ({row['loader_basis']})", **candidate_look(row)
        )
    axis.set(xscale="log", yscale="log", xlabel="accelerators", ylabel="samples/s per accelerator")
    axis.set_xticks(counts, [f"{count:,}" for count in counts])
    axis.xaxis.set_minor_locator(NullLocator())
    axis.margins(y=0.15)
    low, high = axis.get_ylim()
    plain_log(axis.yaxis, (1, 2, 5) if high > 20 * low else (1, 1.5, 2, 3, 5, 7))
    axis.legend(loc="upper left", bbox_to_anchor=(0, -0.17))
    axis.set_title(
        "What each part allows" + ("" if first["network_samples_per_s"].notna().any() else " (network not modelled)")
    )


def _check(axis: Axes, checked: pd.DataFrame) -> None:
    places = np.arange(len(checked))
    bars = axis.barh(places, 100 * checked["measured_utilisation"], 0.55, color="#B8CFE0", label="measured")
    axis.bar_label(bars, fmt="{:.0f}%", label_type="center", size=8.5)
    axis.plot(100 * checked["predicted_utilisation"], places, "|", color=BLACK, markersize=15, mew=2, label="forecast")
    axis.set_yticks(places, [name_of(row) for row in checked.itertuples()], fontsize=8.5)
    axis.set(xlim=(0, 104), xlabel="utilisation of the slowest rank (%)")
    ranks, cores = (int(checked[name].max()) for name in ("ranks", "cores"))
    axis.set_title(f"Checked here: {counted(ranks, 'rank')} on {counted(cores, 'core')}")
    axis.set_ylim(max(len(checked), 4) - 0.4, -0.6)
    axis.legend(loc="upper left", bbox_to_anchor=(0, -0.17), ncols=2)


def fig_forecast(forecast_csv: Path, forecast_check_csv: Path) -> Figure:
    table, checked = read_table(forecast_csv), read_table(forecast_check_csv)
    if table.empty:
        return empty(NOTHING)
    checked = checked[checked["status"] == "ok"]
    figure, axes = panels(1 + (len(checked) > 0), size=(5.5, 4.3))
    _limits(axes[0], table)
    if len(checked):
        _check(axes[1], checked)
    most = table[table["accelerators"] == table["accelerators"].max()]
    row: Any
    parts = []
    for row in most.iloc[sorted({0, len(most) - 1})].itertuples():
        cores = row.cores_needed_per_accelerator
        hopeless = np.isinf(cores) or row.network_samples_per_s < TARGET_UTILISATION * row.compute_samples_per_s
        need = (
            "cannot reach 90% with more cores" if hopeless else f"needs {cores:g} core{'s' * (cores != 1)} each for 90%"
        )
        name = "the baseline" if row.role == "baseline" else name_of(row)
        parts.append(f"{name} gives {row.utilisation:.0%} utilisation (limit: {row.limit}) and {need}")
    return headline(figure, f"On {counted(int(most['accelerators'].iloc[0]), 'accelerator')}, {'; '.join(parts)}")
