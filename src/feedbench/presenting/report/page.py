"""Gathers the view's figures, tables and findings into the page."""

import base64
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from feedbench.files import read_json, replacing
from feedbench.presenting.report.answer import finalists, not_installed, opening
from feedbench.presenting.report.contents import Contents, Section
from feedbench.tables.results import read_table
from feedbench.units import counted, format_bytes

_TITLES = {
    "advice": "Forecast",
    "loaders": "Loaders",
    "convert": "Stores and encodings",
    "audit": "Audit",
    "annotations": "Annotations",
    "layouts": "HDF5 layouts",
    "training": "Training",
    "network": "Network",
}
_DECIDING_FIGURES = {
    "annotations": "filter",
    "layouts": "layouts",
    "training": "methods",
    "network": "scaling",
    "audit": "dataset",
}
# The finalists stand for it.
_FOLDED = ("figures/throughput.png",)
# The text of a wider figure is too small once it is shrunk to a phone's screen.
_PHONE_PIXELS = 750
MOST_ROWS = 500
# These are the same in every row, and stand once at the foot of the page.
_HIDDEN = ("machine", "cpu", "cores", "versions", "format_version", "demo")
# A name such as 0012 must not become a number.
_TEXT = ("label", "path", "worker_id", "writer_id", "assignment_id", "network", "variant")


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None
    """What it sorts by, if not its text."""


def _cell(column: str, value: Any) -> Cell:
    if pd.isna(value):
        return Cell("")
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    if not isinstance(value, int | float):
        return Cell(str(value))
    if math.isinf(value):
        return Cell("∞", math.copysign(1e300, value))
    if column.endswith("bytes") and "per_" not in column:
        return Cell(format_bytes(value), value)
    return Cell(f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}", value)


def _table(view: Path, path: str, caption: str) -> dict[str, Any]:
    table = read_table(view / path, _TEXT).drop(columns=list(_HIDDEN), errors="ignore")
    shown = table.head(MOST_ROWS).dropna(axis=1, how="all")
    rows = [[_cell(str(name), value) for name, value in row.items()] for row in shown.to_dict("records")]
    return {"caption": caption, "path": path, "columns": list(shown.columns), "rows": rows, "count": len(table)}


def _figure(file: Path, caption: str) -> dict[str, Any]:
    with Image.open(file) as image:
        facts = {"finding": image.info.get("Title", ""), "width": image.width, "height": image.height}
    data = base64.b64encode(file.read_bytes()).decode()
    return {**facts, "wide": facts["width"] > _PHONE_PIXELS, "caption": caption, "data": data}


def _section(view: Path, target: str, section: Section) -> dict[str, Any]:
    figures = {path: _figure(view / path, caption) for path, caption in section.figures.items()}
    return {
        "id": target,
        "title": _TITLES[target],
        # The advice's findings open the page, and the loaders' are a table for the terminal.
        "findings": [] if target in ("advice", "loaders") else section.findings,
        "figures": [figure for path, figure in figures.items() if path not in _FOLDED],
        "folded": [figure for path, figure in figures.items() if path in _FOLDED],
        "tables": [_table(view, path, caption) for path, caption in section.tables.items()],
    }


def _conclusions(view: Path, targets: dict[str, Section]) -> list[str]:
    """Without a recommendation, the page opens with the finding of each study's deciding figure, or else its first."""
    files = [view / f"figures/{name}.png" for target, name in _DECIDING_FIGURES.items() if target in targets]
    drawn = [_figure(file, "")["finding"] + "." for file in files if file.exists()]
    return drawn or [finding for section in targets.values() for finding in section.findings[:1]]


def write_report(contents: Contents, report: Path) -> None:
    view, targets = report.parent, contents.sections
    answer = read_json(view / "recommendation.json") if "advice" in targets else None
    sections = [_section(view, target, section) for target, section in targets.items() if target in _TITLES]
    environment = Environment(
        loader=PackageLoader("feedbench.presenting.report", ""), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("page.html").render(
        name=view.name,
        demo=contents.demo,
        sentences=answer["sentences"] if answer else _conclusions(view, targets),
        opening=opening(answer, view) if answer else None,
        doubts=contents.doubts,
        finalists=finalists(view / "tables/ranking.csv") if "loaders" in targets else [],
        added_augmentation=bool(answer and any(each["bare_samples_per_s"] for each in answer["options"])),
        not_installed=not_installed(view / "tables/loaders.csv") if "loaders" in targets else [],
        counted=counted,
        sections=sections,
        warnings=contents.warnings,
        site=contents.site | {"memory": format_bytes(contents.site["memory_bytes"])},
        versions={name: version for name, version in sorted(contents.versions.items()) if version},
        config=yaml.safe_dump(contents.config, allow_unicode=True, sort_keys=False)
        if contents.config
        else "# All defaults",
    )
    with replacing(report) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
