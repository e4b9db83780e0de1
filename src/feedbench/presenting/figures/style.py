"""The one style of all figures, and how they are saved."""

import math
import re
import textwrap
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from fontTools.subset import Options
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from feedbench.files import replacing
from feedbench.presenting.figures.legible import CHARACTERS_PER_INCH, legible_line, make_legible

# Okabe and Ito's palette for colour-blind readers, with a darker yellow that shows on white.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#9A8C00",
)
BLACK, GREY = "#222222", "#8A8A8A"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, BLACK)
RUNG_COLOURS = {"tune": GREY, "in_place": SKY, "every_pixel": GREEN, "larger": BLUE, "smaller": ORANGE, "fastest": PINK}
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")

_STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 5,
    # A class or worker named $x$ is text, not mathematics.
    "text.parse_math": False,
    "pdf.fonttype": 42,
}
# Matplotlib places each glyph itself. Cutting a font's own layout tables down for a PDF is a third of the work.
getattr(Options, "_drop_tables_default", []).extend(["GDEF", "GPOS", "GSUB", "MATH"])


def look(name: str, known: tuple[str, ...]) -> dict[str, Any]:
    """The colour and marker of a name: by its place in `known`, so that it is the same in every figure."""
    if name in ("baseline", "source"):
        return {"color": GREY, "marker": "h"}
    place = known.index(name) if name in known else len(known) + zlib.crc32(name.encode(errors="replace")) % 56
    return {"color": COLOURS[place % 8], "marker": MARKERS[(place + place // 8) % 8]}


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] = (4.2, 3.4), **share: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` axes, each about `size` inches."""
    columns = min(columns, max(count, 1))
    rows = math.ceil(max(count, 1) / columns)
    figure = Figure(figsize=(max(7.5, size[0] * columns), size[1] * rows + 0.9), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **share).flat)
    for spare in axes[max(count, 1) :]:
        spare.remove()
    return figure, axes[: max(count, 1)]


def narrow_panels(heights: list[float]) -> tuple[Figure, list[Axes]]:
    """Axes of these heights in inches, one below the other, whose text stays legible on a phone's screen."""
    figure = Figure(figsize=(4.8, sum(heights) + 0.9), layout="constrained")
    return figure, list(figure.subplots(len(heights), squeeze=False, height_ratios=heights).flat)


def headline(figure: Figure, finding: str) -> Figure:
    """Sets the title, which states the finding."""
    finding = legible_line(finding)
    figure.set_label(finding)
    wrapped = textwrap.fill(finding, int(figure.get_figwidth() * 10))
    figure.suptitle(wrapped, x=0.01, ha="left", fontsize=11.5, fontweight="bold")
    return figure


def empty(reason: str) -> Figure:
    """Stands in when there is nothing to draw, and says why."""
    figure = Figure(figsize=(7.5, 1.2), layout="constrained")
    return headline(figure, reason)


def plain_log(axis: Axis, steps: tuple[float, ...] = (1, 2, 5)) -> None:
    """Labels a logarithmic axis with plain numbers. Matplotlib's own labels need mathematics, which is off."""
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:.10f}".rstrip("0"))
    )
    axis.set_minor_formatter(NullFormatter())


def labelled_lines(*panels: Axes) -> list[Line2D]:
    """A line for each label, for a legend. Matplotlib's own choice leaves out a name that starts with an underscore."""
    lines = {str(line.get_label()): line for axes in panels for line in axes.lines}
    return [line for label, line in lines.items() if not re.fullmatch(r"_child\d+", label)]


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are drawn and saved inside this."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # A very long name leaves the layout no room, and the saved picture then grows to hold it.
        warnings.filterwarnings("ignore", "constrained_layout not applied")
        yield


def save(figure: Figure, footnote: str, *outputs: Path) -> None:
    """Every figure is saved here, so no figure needs to guard its own labels."""
    make_legible(figure)
    figure.set_dpi(130)
    FigureCanvasAgg(figure)
    # The layout and the cropping take most of a figure's time, so they are settled once for all formats. The layout
    # would also leave no room for a legend that is pinned.
    if engine := figure.get_layout_engine():
        for _ in range(2):  # Panels of a fixed shape, such as pictures, settle only in the second pass.
            engine.execute(figure)
        figure.set_layout_engine(None)
    for legend in figure.legends:
        # Unpinned, it follows the edge of the cropped picture, down onto the footnote.
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    if footnote:
        wrapped = textwrap.fill(legible_line(footnote), int(figure.get_figwidth() * CHARACTERS_PER_INCH))
        figure.text(0.01, 0, wrapped, va="top", fontsize=8, color="#666666")
    cropped = figure.get_tightbbox().padded(0.12)
    for output in outputs:
        metadata = {"Title": figure.get_label(), **({"CreationDate": None} if output.suffix == ".pdf" else {})}
        quicker: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if output.suffix == ".png" else {}
        with replacing(output) as partial:
            figure.savefig(partial, dpi=figure.dpi, bbox_inches=cropped, metadata=metadata, **quicker)
