"""Sets the loader rankings of several runs side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from feedbench.errors import UserError
from feedbench.loading.recipes.views import RECIPE_KEYS
from feedbench.presenting.figures.loaders import name_of
from feedbench.presenting.figures.style import COLOURS, MARKERS, headline, labelled_lines, panels, plain_log
from feedbench.tables.results import read_table

_NEEDED = {"store", "encoding", "engine", "samples_per_s", "low", "high", "machine", "page_cache"}
_SETTINGS = (
    *RECIPE_KEYS,
    *("baseline", "whole_epochs", "images", "source_bytes", "cpu", "cores", "file_system"),
)


def _ranking(view: Path) -> pd.DataFrame:
    file = view / "tables/ranking.csv"
    if not file.is_file():
        raise UserError(f"{file} does not exist; give a folder such as results/pets, in which `loaders` has run.")
    table = read_table(file)
    if table.empty or not set(table.columns) >= _NEEDED:
        raise UserError(f"{file}: no measured candidates, or not the table that feedbench wrote; run `loaders` again.")
    return table.set_axis([name_of(row) for row in table.itertuples()])


def _settings(view: Path) -> dict[str, str]:
    """What shaped the rates of a run. An older release recorded less."""
    file = view / "tables/loaders.csv"
    rows = read_table(file, [*_SETTINGS, "versions"]) if file.is_file() else pd.DataFrame()
    found = {name: " and ".join(sorted(set(rows[name]) - {""})) or "default" for name in _SETTINGS if name in rows}
    libraries = (each.partition(" ") for cell in rows.get("versions", []) for each in cell.split("; ") if each)
    return found | {name: version for name, _, version in libraries}


def differences(views: Sequence[Path]) -> list[str]:
    """A line for each setting, piece of hardware or library in which the runs differ."""
    settings, lines = [_settings(view) for view in views], []
    for name in dict.fromkeys(name for each in settings for name in each):
        values = [each.get(name, "not recorded" if name in _SETTINGS else None) for each in settings]
        if len(set(values) - {None}) > 1:
            shown = (f"{value} in {view.name}" for value, view in zip(values, views, strict=True) if value)
            lines.append(f"{name}: {', '.join(shown)}")
    return lines


def machines(views: Sequence[Path]) -> Figure:
    rankings = [_ranking(view) for view in views]
    names = list(dict.fromkeys(name for ranking in rankings for name in ranking.index))
    figure, (axis,) = panels(size=(9.0, 1.2 + 0.23 * len(names)))
    for number, (view, ranking) in enumerate(zip(views, rankings, strict=True)):
        places = [names.index(name) + 0.5 * (number + 0.5) / len(views) - 0.25 for name in ranking.index]
        caches = " and ".join(ranking["page_cache"].unique())
        colour, name = COLOURS[number % 8], f"{view.name}: {ranking['machine'].iloc[0]} ({caches})"
        axis.hlines(places, ranking["low"], ranking["high"], color=colour, linewidth=0.8)
        axis.plot(ranking["samples_per_s"], places, MARKERS[number % 8], color=colour, label=name)
    rates = pd.concat(rankings)["samples_per_s"]
    axis.set_yticks(range(len(names)), names, fontsize=8.5)
    axis.set(
        xscale="log", xlabel="samples/s", ylim=(len(names) - 0.4, -0.6), xlim=(rates.min() / 1.5, rates.max() * 1.5)
    )
    plain_log(axis.xaxis)
    axis.legend(handles=labelled_lines(axis), loc="lower left", bbox_to_anchor=(0, 1))
    winners = [f"{ranking.index[0]} in {view.name}" for view, ranking in zip(views, rankings, strict=True)]
    return headline(figure, f"The fastest is {', and '.join(winners)}")
