"""fig_dataset: sizes, formats and classes."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from feedbench.presenting.figures.style import BLUE, RED, empty, headline, panels, plain_log
from feedbench.units import counted, format_bytes

_NAMED_CLASSES = 15


def fig_dataset(manifest_parquet: Path) -> Figure:
    columns = ["label", "class_id", "width", "height", "status", "bytes", "format", "mode"]
    manifest = pd.read_parquet(manifest_parquet, columns=columns)
    kept = manifest[manifest["status"] == "kept"]
    if kept.empty:
        return empty(f"All {len(manifest):,} images are quarantined")
    figure, (sizes, formats, classes) = panels(3, size=(3.7, 3.2))

    shapes = kept.groupby(["width", "height"]).size().nlargest(5000).reset_index(name="images")
    area = 6 + 300 * shapes["images"] / shapes["images"].max()
    sizes.scatter(shapes["width"], shapes["height"], s=area, color=BLUE, alpha=0.45, linewidths=0)
    sizes.set(xscale="log", yscale="log", xlabel="width (pixels)", ylabel="height (pixels)")
    sizes.set_title("Sizes (area shows the count)")
    sizes.margins(0.12)
    for axis, side in ((sizes.xaxis, kept["width"]), (sizes.yaxis, kept["height"])):
        plain_log(axis, (1,) if side.max() > 100 * side.min() else (1, 2, 5))

    kinds = (kept["format"] + " " + kept["mode"]).value_counts()
    kinds["quarantined"] = len(manifest) - len(kept)
    bars = formats.barh(kinds.index, kinds.to_numpy(), color=[BLUE] * (len(kinds) - 1) + [RED])
    formats.bar_label(bars, fmt="{:,.0f}", padding=2)
    formats.set(xlabel="images", title="Formats", xlim=(0, kinds.max() * 1.25))
    formats.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    formats.invert_yaxis()

    counts = kept.loc[kept["class_id"] >= 0, "label"].value_counts()
    if len(counts) <= _NAMED_CLASSES:
        classes.barh(
            range(len(counts)), counts.to_numpy(), color=BLUE, tick_label=[str(name)[:22] for name in counts.index]
        )
        classes.set(xlabel="images", title="Classes")
        classes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        classes.invert_yaxis()
    else:
        classes.stairs(counts.to_numpy(), np.arange(len(counts) + 1), fill=True, color=BLUE)
        classes.set(xlabel="classes, largest first", ylabel="images", title="Classes")
        classes.yaxis.set_major_locator(MaxNLocator(integer=True))
    short_side = kept[["width", "height"]].min(axis=1).median()
    return headline(
        figure,
        f"{counted(len(kept), 'usable image')} in {counted(len(counts), 'class', 'classes')}; the median has a short "
        f"side of {short_side:.0f} pixels and takes {format_bytes(kept['bytes'].median())}",
    )
