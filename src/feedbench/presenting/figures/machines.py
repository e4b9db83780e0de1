"""Sets the loader rankings of several runs side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from feedbench.errors import UserError
from feedbench.presenting.figures.loaders import name_of
from feedbench.presenting.figures.style import COLOURS, MARKERS, headline, labelled_lines, panels, plain_log
from feedbench.tables.results import read_table

_NEEDED = {"store", "encoding", "engine", "samples_per_s", "low", "high", "machine", "page_cache"}


def _ranking(view: Path) -> pd.DataFrame:
    file = view / "tables/ranking.csv"
    if not file.is_file():
        raise UserError(f"{file} does not exist; give a folder such as results/pets, in which `loaders` has run.")
    table = read_table(file)
    if table.empty or not set(table.columns) >= _NEEDED:
        raise UserError(f"{file}: no measured candidates, or not the table that feedbench wrote; run `loaders` again.")
    return table.set_axis([name_of(row) for row in table.itertuples()])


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
