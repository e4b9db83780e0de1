"""fig_forecast: the utilisation that each option allows against the cores per accelerator, and its check."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from feedbench.presenting.figures.loaders import NOTHING
from feedbench.presenting.figures.style import BLACK, RED, RUNG_COLOURS, empty, headline, narrow_panels, plain_log
from feedbench.studies.advice.capacity import TARGET_UTILISATION
from feedbench.studies.advice.ladder import TITLES
from feedbench.studies.loaders.trial import CANDIDATE, IN_PLACE
from feedbench.tables.results import read_table
from feedbench.units import counted

_OWN_FILES = {"tune": "the baseline", IN_PLACE: "reading in place"}


def _curve(axis: Axes, points: pd.DataFrame, checked: pd.DataFrame) -> Line2D:
    first = points.iloc[0]
    style: Any = {"color": RUNG_COLOURS[first["rung"]], "linewidth": 3 if first["recommended"] else 1.7}
    fitted = int((points["loader_basis"] == "fitted").sum())
    for part, line in ((points.iloc[:fitted], "-"), (points.iloc[max(fitted - 1, 0) :], "--")):
        axis.plot(part["cores_per_accelerator"], part["utilisation"], line, zorder=2 + first["recommended"], **style)
    own = checked[(checked[CANDIDATE] == first[CANDIDATE]).all(axis=1)]
    ring: Any = {"markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.8, "color": style["color"]}
    axis.plot(own["cores"] / own["ranks"], own["measured_utilisation"], "o", zorder=4, **ring)
    form = "" if first["rung"] in _OWN_FILES else f" ({first['encoding']})"
    return Line2D([], [], label=f"{TITLES[first['rung']]}{form}{', recommended' * bool(first['recommended'])}", **style)


def _finding(curves: pd.DataFrame, cores: float, network: Any) -> str:
    here = curves.loc[(curves["cores_per_accelerator"] - cores).abs().groupby(curves["rung"], sort=False).idxmin()]
    parts = [
        f"{_OWN_FILES.get(row['rung'], row['encoding'])} allows {row['utilisation']:.0%}"
        for row in here[(here["rung"] == "tune") | here["recommended"]].to_dict("records")
    ]
    finding = f"With {cores:.3g} core{'s' * (cores != 1)} per accelerator, {' utilisation, and '.join(parts)}"
    finding += " utilisation" * (len(parts) == 1)
    if network is not None and network.share < TARGET_UTILISATION:
        finding += f"; on {counted(network.accelerators, 'accelerator')} the network allows only {network.share:.0%}"
    return finding


def fig_forecast(utilisation_csv: Path, forecast_csv: Path, forecast_check_csv: Path) -> Figure:
    curves, table, checked = map(read_table, (utilisation_csv, forecast_csv, forecast_check_csv))
    if curves.empty or table.empty:
        return empty(NOTHING)
    figure, (axis,) = narrow_panels([4.5])
    # A ring belongs on a line only if the check ran what the line describes.
    checked = checked[(checked["status"] == "ok") & checked["as_forecast"].astype(bool)]
    handles = [_curve(axis, points, checked) for _, points in curves.groupby("rung", sort=False)]
    cores = float(curves["node_cores_per_accelerator"].iloc[0])
    handles.append(axis.axvline(cores, color=BLACK, linewidth=1, linestyle=":", label="Your node"))
    if len(checked):
        ring: Any = {"marker": "o", "markersize": 8, "markerfacecolor": "none", "linestyle": "", "color": BLACK}
        handles.append(Line2D([], [], label="Measured here with a simulated loop", **ring))
    shares = table.assign(share=table["network_samples_per_s"] / table["compute_samples_per_s"]).dropna(subset="share")
    network: Any = next(shares.sort_values("share").itertuples(), None)
    if network is not None:
        name = f"The network's limit on {counted(network.accelerators, 'accelerator')} ({network.network_basis})"
        handles.append(axis.axhline(network.share, color=RED, linewidth=1.2, label=name))
    facts = table.iloc[0]
    demand = f"{facts['compute_samples_per_s'] / facts['accelerators']:,.0f} samples/s, {facts['compute_basis']}"
    axis.set(xscale="log", xlabel="cores per accelerator", ylabel=f"utilisation at {demand}", ylim=(0, 1.06))
    axis.margins(x=0)
    plain_log(axis.xaxis, (1, 2, 5) if curves["cores_per_accelerator"].max() < 100 else (1,))
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.legend(handles=handles, loc="upper left", bbox_to_anchor=(-0.12, -0.19), fontsize=9.5)
    return headline(figure, _finding(curves, cores, network))
