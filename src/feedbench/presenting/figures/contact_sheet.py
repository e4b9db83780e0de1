"""fig_contact_sheet: decoded pictures under their labels."""

import io
import math
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from feedbench.presenting.figures.legible import legible_line
from feedbench.presenting.figures.style import empty, headline
from feedbench.units import counted

_COLUMNS, _CELL_INCHES, _CHARACTERS = 6, 1.85, 28


def _label(row: Any) -> str:
    if row.class_id < 0:
        return "no label"
    return str(row.label) if row.label == str(row.class_id) else f"{row.class_id}: {row.label}"


def _details(row: Any) -> str:
    facts = ", ".join(filter(None, [row.split, f"{row.width} × {row.height}", row.format]))
    lines = [row.path, facts, f"corrected: {row.correction}" if row.correction else ""]
    return "\n".join(legible_line(line, _CHARACTERS) for line in lines if line)


def fig_contact_sheet(contact_sheet_parquet: Path) -> Figure:
    pictures = pd.read_parquet(contact_sheet_parquet)
    if pictures.empty:
        return empty("No picture could be decoded; tables/quarantine.csv says why")
    rows = math.ceil(len(pictures) / _COLUMNS)
    figure = Figure(figsize=(_COLUMNS * _CELL_INCHES, rows * (_CELL_INCHES + 0.5) + 0.5), layout="constrained")
    row: Any
    for place, row in enumerate(pictures.itertuples(), 1):
        axes, image = figure.add_subplot(rows, _COLUMNS, place), Image.open(io.BytesIO(row.png))
        # Every cell is a square of one size, so the labels line up whatever the pictures' shapes.
        half_width, half_height = (side / max(image.size) for side in image.size)
        extent = (-half_width, half_width, -half_height, half_height)
        axes.imshow(image, extent=extent)
        axes.set(xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[], facecolor="#F0F0F0")
        axes.spines[:].set_visible(False)
        axes.set_title(legible_line(_label(row), _CHARACTERS - 6), fontsize=9, pad=3)
        axes.set_xlabel(_details(row), fontsize=7, color="#555555", labelpad=2)
    return headline(
        figure, f"{counted(len(pictures), 'picture')} as decoded: check that each looks right and fits its label"
    )
