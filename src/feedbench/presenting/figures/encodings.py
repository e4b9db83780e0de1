"""fig_encodings: the same details of the same pictures in each encoding."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from feedbench.presenting.figures.style import empty, headline, panels
from feedbench.tables.results import read_table
from feedbench.units import format_bytes


def fig_encodings(stores_csv: Path, previews_npz: Path) -> Figure:
    stores = read_table(stores_csv).query("status == 'ok'")
    if stores.empty:
        return empty("No store could be written")
    # FFCV pads its file to whole pages, which on a small sample can outweigh the pictures.
    stores = stores.assign(bytes=stores["bytes"] - stores["fixed_bytes"])
    facts = stores.loc[stores.groupby("encoding", sort=False)["bytes"].idxmin()].set_index("encoding")
    previews = np.load(previews_npz)
    columns = math.ceil(len(facts) / math.ceil(len(facts) / 7))  # Rows of one length, with at most seven.
    figure, axes = panels(len(facts), columns, size=(2.0, 1.9 * len(previews[facts.index[0]])))
    for axis, (name, row) in zip(axes, facts.iterrows(), strict=True):
        loss = "no coding loss" if math.isinf(row["psnr_min"]) else f"{row['psnr_min']:.0f} dB or better"
        size = format_bytes(row["bytes"] / row["samples"])
        axis.imshow(
            np.concatenate(
                [np.pad(each, ((2, 2), (0, 0), (0, 0)), constant_values=255) for each in previews[str(name)]]
            )
        )
        axis.set_title(f"{name}\n{size} each\n{row['pixel_share']:.0%} of the pixels\n{loss}", fontsize=9)
        axis.set_axis_off()
    least = facts.sort_values("bytes").iloc[0]
    return headline(
        figure,
        f"{least.name} is the smallest encoding, with {least['pixel_share']:.0%} of a median picture's pixels",
    )
