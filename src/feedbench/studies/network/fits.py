"""Gathers the timings from all sources and fits a curve to each series."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.errors import UserError
from feedbench.fitting.collectives import Piecewise, Segment, fit_collective, fit_plain_line, held_out_error
from feedbench.fitting.rank_counts import Curve, Layout
from feedbench.notes import Notes
from feedbench.studies.network.config import NetworkLog
from feedbench.studies.network.logs import COLUMNS, SERIES, Warn, read_log
from feedbench.studies.network.presets import CAUTIONS, preset_curves
from feedbench.studies.network.settings import LOOPBACK, FitSettings
from feedbench.tables.results import read_table, write_table
from feedbench.units import counted, format_bytes, format_seconds

FIT_COLUMNS = [
    *("source", "collective", "ranks", "nodes", "from_bytes", "to_bytes", "alpha_s", "beta_s_per_byte", "cv_error"),
    *("line_cv_error", "sizes", "basis", "note"),
]
TEXT = ["source", "collective", "hardware", "status", "basis", "note"]
POOR_ABOVE = 0.25
_MOST_FINDINGS = 6


def _each_series(table: pd.DataFrame) -> Iterator[tuple[str, str, Layout, pd.DataFrame]]:
    for _, rows in table.groupby(SERIES, sort=False):
        first = rows.iloc[0]
        yield first["source"], first["collective"], Layout(int(first["ranks"]), int(first["nodes"])), rows


def _segment_rows(curve: Curve, **facts: Any) -> list[dict[str, Any]]:
    """The first segment starts at the least measured size, and the last ends at the largest."""
    least, most = curve.sizes
    return [
        {
            "source": curve.source,
            "collective": curve.collective,
            "ranks": curve.layout.ranks,
            "nodes": curve.layout.nodes,
            "from_bytes": int(max(segment.from_bytes, least)),
            "to_bytes": None if math.isinf(min(end, most)) else int(min(end, most)),
            "alpha_s": segment.alpha_s,
            "beta_s_per_byte": segment.beta_s_per_byte,
            "basis": "measured" if not curve.preset else "assumed" if curve.assumption else "preset",
            "note": curve.assumption,
            **facts,
        }
        for segment, end in curve.cost.ranges()
    ]


def fit_timings(timings: pd.DataFrame, preset: str | None, warn: Warn) -> pd.DataFrame:
    """A row per segment. The repeats of a size count as their median."""
    rows = []
    for source, collective, layout, series in _each_series(timings):
        medians = series.groupby("bytes")["seconds"].median()
        sizes, seconds = medians.index.to_numpy(float), medians.to_numpy(float)
        if len(sizes) < 2:
            warn(f"{source}: {collective} of {layout} has one size, which cannot tell α from β; time more sizes.")
            continue
        cost, error = fit_collective(sizes, seconds)
        curve = Curve(source, collective, layout, cost, (sizes[0], sizes[-1]), assumption=series["note"].iloc[0])
        line_error = held_out_error(sizes, seconds, fit_plain_line)
        rows += _segment_rows(curve, cv_error=error, line_cv_error=line_error, sizes=len(sizes))
        # The verdicts allow for this error. A user's log can be made again, but a machine's loopback stays as it is.
        if error > POOR_ABOVE and source != LOOPBACK:
            warn(f"{source}: the fit of {collective} is {error:.0%} off on held-out sizes; the timings are erratic.")
    rows += [row for curve in (preset_curves(preset) if preset else []) for row in _segment_rows(curve)]
    return pd.DataFrame(rows, columns=FIT_COLUMNS).astype({"to_bytes": "Int64", "sizes": "Int64"})


def curves_of(fits: pd.DataFrame) -> list[Curve]:
    """The curves in a table from `fit_timings`, in its order."""
    curves = []
    for source, collective, layout, rows in _each_series(fits):
        starts, end = [0, *rows["from_bytes"].iloc[1:]], rows["to_bytes"].iloc[-1]
        cost = Piecewise(tuple(map(Segment, starts, rows["alpha_s"], rows["beta_s_per_byte"])))
        first = rows.iloc[0]
        sizes = (float(first["from_bytes"]), math.inf if pd.isna(end) else float(end))
        preset, error = first["basis"] != "measured", 0.0 if pd.isna(first["cv_error"]) else float(first["cv_error"])
        curves.append(Curve(source, collective, layout, cost, sizes, preset, first["note"], error))
    return curves


def read_fits(folder: Path) -> pd.DataFrame:
    return read_table(folder / "network_fits.csv", TEXT)


def _finding(curve: Curve, cv_error: float) -> str:
    last = curve.cost.segments[-1]
    rate = f" and {format_bytes(1 / last.beta_s_per_byte)}/s for large messages" if last.beta_s_per_byte else ""
    error = "" if math.isnan(cv_error) else f", {cv_error:.1%} off on held-out sizes"
    return (
        f"{curve.source}: all-reduce of {curve.layout} takes {format_seconds(curve.cost.time(curve.sizes[0]))} at "
        f"{format_bytes(curve.sizes[0])}{rate} ({counted(len(curve.cost.segments), 'size range')}"
        f"{error})."
    )


def _warn_of_mixtures(notes: Notes, timings: pd.DataFrame) -> None:
    used = timings[timings["collective"].isin(["all_reduce", "all_gather"])]
    if len(kinds := [kind for kind in used["hardware"].unique() if kind]) > 1:
        notes.warn(
            f"The timings come from different hardware ({'; '.join(kinds)}). Each prediction uses the nearest rank "
            "counts and names its source; for one cluster's curve, give only that cluster's logs."
        )
    firsts: dict[tuple[str, Layout], str] = {}
    for source, collective, layout, _ in _each_series(used):
        if (first := firsts.setdefault((collective, layout), source)) != source:
            notes.warn(f"{first} and {source} both time {collective} of {layout}; the predictions use the first.")


def fit_network(settings: FitSettings, *, measured: Sequence[Path], out: Path) -> Notes:
    notes = Notes()
    tables = [read_table(folder / "timings.csv", TEXT) for folder in measured]
    for entry in settings.logs:
        log = NetworkLog(**asdict(entry.log))
        table = read_log(log, entry.source, settings.per_node or 1, notes.warn, settings.text_encoding)
        if table.empty:
            notes.warn(f"{entry.log.path} holds no usable timings.")
        else:
            tables.append(table.assign(status="ok"))
    if settings.logs and not tables:
        cause = f"{settings.logs[0].log.path}: no usable timing of two or more ranks; run the benchmark again."
        raise UserError(" ".join([cause, *notes.warnings[:3]]))
    timings = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*COLUMNS, "status"])
    write_table(timings, out / "collectives.csv")
    timings = timings[timings["status"] == "ok"]
    fits = fit_timings(timings, settings.preset, notes.warn)
    write_table(fits, out / "network_fits.csv")
    _warn_of_mixtures(notes, timings)
    if settings.preset in CAUTIONS:
        notes.warn(CAUTIONS[settings.preset])
    errors = fits.groupby(SERIES, sort=False)["cv_error"].first()
    found = [
        _finding(curve, error)
        for curve, error in zip(curves_of(fits), errors, strict=True)
        if curve.collective == "all_reduce" and not curve.preset
    ]
    for finding in found[:_MOST_FINDINGS]:
        notes.say(finding)
    if len(found) > _MOST_FINDINGS:
        notes.say(f"tables/network_fits.csv has {len(found) - _MOST_FINDINGS} more.")
    return notes
