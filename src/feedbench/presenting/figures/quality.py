"""fig_quality: what each encoding costs the crops that a model is given."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from feedbench.presenting.figures.style import empty, headline, look, narrow_panels
from feedbench.tables.results import read_table

_MEASURES = {
    "detail_kept": "Fine detail kept",
    "psnr": "PSNR against the source's crop (dB)",
    "agreement": "The probe model's top class is the same",
    "feature_similarity": "Cosine similarity of its features",
}
_PIPELINES = {"train": "training crops", "eval": "evaluation crops", "resize": "whole pictures"}
# Beyond this, only the rounding of two JPEG decoders differs, and would stretch the axis.
_SAME_DB = 60


def _panel(axis: Axes, table: pd.DataFrame, measure: str, encodings: list[str]) -> None:
    groups = table.groupby("pipeline", sort=False)
    for number, (pipeline, rows) in enumerate(groups):
        rows = rows[np.isfinite(rows[measure])]
        places = rows["encoding"].map(encodings.index) + 0.3 * (number - (groups.ngroups - 1) / 2)
        # An interval may reach to no error at all, which has no PSNR.
        ends = rows[[f"{measure}_low", f"{measure}_high"]].replace(np.inf, np.nan)
        errors = np.nan_to_num(ends.sub(rows[measure], axis=0).abs().to_numpy().T)
        style = look(str(pipeline), tuple(_PIPELINES))
        axis.errorbar(rows[measure], places, xerr=errors, linestyle="", label=_PIPELINES[str(pipeline)], **style)
    for name in set(encodings) - set(table.loc[np.isfinite(table[measure]), "encoding"]):
        axis.text(0.98, encodings.index(name), "no loss", transform=axis.get_yaxis_transform(), ha="right", va="center")
    axis.set_yticks(range(len(encodings)), encodings)
    axis.set_ylim(len(encodings) - 0.5, -0.5)
    axis.set_title(_MEASURES[measure], loc="left")
    if measure in ("detail_kept", "agreement"):
        axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axis.set_xlim(0 if measure == "detail_kept" else min(0.9, axis.get_xlim()[0]), None)
        axis.set_xlim(right=1 + 0.03 * (1 - axis.get_xlim()[0]))


def fig_quality(quality_csv: Path) -> Figure:
    table = read_table(quality_csv)
    if table.empty:
        return empty("No encoding could be written")
    table["psnr"] = table["psnr"].mask(table["psnr"] > _SAME_DB, np.inf)
    timed = table[table["pipeline"] == table["pipeline"].iloc[0]]
    timed = timed.sort_values(["detail_kept", "psnr"], ascending=False, kind="stable")
    measures = [name for name in _MEASURES if name in table and np.isfinite(table[name]).any()]
    figure, axes = narrow_panels([0.65 + 0.27 * len(timed)] * len(measures))
    for axis, measure in zip(axes, measures, strict=True):
        _panel(axis, table, measure, timed["encoding"].tolist())
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=9.5)
    worst = timed.iloc[-1]
    crops = f"{_PIPELINES[worst['pipeline']]} of {worst['size']} pixels"
    if worst["detail_kept"] >= 0.995:
        return headline(figure, f"Every encoding keeps the fine detail of {crops}")
    return headline(
        figure, f"{worst['encoding']} loses the most: {crops} keep {worst['detail_kept']:.0%} of their fine detail"
    )
