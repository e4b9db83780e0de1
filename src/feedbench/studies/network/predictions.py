"""Turns the fits and the layers into schedules, a bucket size and a scaling curve."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from feedbench.files import read_json, write_json
from feedbench.fitting.rank_counts import Curve, Layout, UnpredictableError
from feedbench.notes import Notes
from feedbench.studies.network import findings
from feedbench.studies.network.fits import curves_of, read_fits
from feedbench.studies.network.layers import Layers, read_layers
from feedbench.studies.network.presets import TOPK_CONSTANTS, preset_curves
from feedbench.studies.network.scenarios import Contention, Rows, Scenario, Sparsification
from feedbench.studies.network.settings import CONTENTION, PredictionSettings
from feedbench.tables.results import read_table, write_table

T = TypeVar("T")
SCALING_VERSION = 1
# Shown beside a measurement on one machine, which can say nothing about several.
_REFERENCES = ("10gbe-allreduce", "1gbe")
_TIME, _TRUST = ["iteration_s", "efficiency", "messages"], ["basis", "extrapolated", "source", "note"]
_COLUMNS = {
    "schedules": [
        *("schedule", *_TIME, "communication_s", "exposed_s", "selection_s", "contention_s"),
        *("slowdown", "bucket_cap_mb", "density", "verdict"),
        *(*_TRUST, "status"),
    ],
    "buckets": ["bucket_cap_mb", "recommended", *_TIME, *_TRUST],
    "scaling": ["series", *_TIME, "bucket_cap_mb", "default_efficiency", "efficiency_low", "efficiency_high", *_TRUST],
    "timeline": ["schedule", "activity", "start_s", "end_s"],
    "sparsity": ["schedule", "density", *_TIME, *_TRUST],
    "layer_densities": ["name", "parameters", "compute_left_s", "density", "hidden"],
}


def layouts_to_schedule(curves: list[Curve], ranks: list[int] | None, per_node: int | None) -> list[Layout]:
    """The timed layouts, or the wanted counts: on nodes of the given size, else on nodes like the timed ones."""
    dense = [curve for curve in curves if curve.collective in ("all_reduce", "all_gather")]
    timed = sorted({curve.layout for curve in [each for each in dense if not each.preset] or dense})
    if not ranks:
        return timed
    alike = {layout.ranks: layout for layout in timed} if per_node is None else {}
    per_node = per_node or max((layout.per_node for layout in timed), default=1)
    return [alike.get(count) or Layout.filling(count, per_node) for count in sorted(set(ranks))]


def _at_nearest(by_ranks: dict[int, T], ranks: int, default: T) -> T:
    return by_ranks[min(by_ranks, key=lambda count: abs(count - ranks))] if by_ranks else default


class _Study:
    def __init__(self, settings: PredictionSettings, fits: Path, profile: Path | None, notes: Notes) -> None:
        self.profile: dict[str, Any] = read_json(profile / "profile.json") if profile else {}
        self.curves = curves_of(read_fits(fits))
        self.contention: dict[int, Contention] = {}
        if not settings.own_network and not settings.layers and (self.profile["device"] or "").startswith("CPU"):
            timings = read_table(fits / "collectives.csv").dropna(subset="contention")
            self.contention = {
                int(ranks): Contention(*shares) for ranks, *shares in timings[["ranks", *CONTENTION]].values
            }
        self.slowdowns: dict[int, float] = dict(self.profile.get("slowdowns", []))
        self.layers: Layers | None = None
        if settings.layers:
            self.layers = read_layers(settings.layers, settings.forward_s, notes.warn, settings.text_encoding)
        elif profile and len(read_table(profile / "layers.csv")):
            self.layers = read_layers(profile / "layers.csv", None, notes.warn)
        given = settings.topk_constant
        constant = (TOPK_CONSTANTS[given] if isinstance(given, str) else given) or self.profile.get("topk_constant")
        error = 0.0 if given else self.profile.get("topk_error") or 0.0
        self.sparse = Sparsification(settings.density, constant, error) if constant else None

    def scenario(self, layout: Layout, curves: list[Curve] | None = None) -> Scenario | str:
        """Or why there is none."""
        if not self.layers:
            return f"the model could not be profiled ({self.profile['status'].rstrip('.')})"
        # A preset's ranks have a node each.
        contention = None if curves else _at_nearest(self.contention, layout.ranks, Contention())
        slowdown = 1.0 if curves else _at_nearest(self.slowdowns, layout.ranks, 1.0)
        try:
            return Scenario(self.layers, curves or self.curves, layout, self.sparse, contention, slowdown)
        except UnpredictableError as error:
            return str(error)

    def scaling(self, series: str, layouts: list[Layout], curves: list[Curve] | None = None) -> Rows:
        scenarios = {layout: self.scenario(layout, curves) for layout in layouts}
        return [
            {**asdict(layout), "series": series, **({"note": each} if isinstance(each, str) else each.scaling_row())}
            for layout, each in scenarios.items()
        ]


def _in(layout: Layout, rows: Rows) -> Rows:
    return [asdict(layout) | row for row in rows]


def _point(row: dict[str, Any]) -> dict[str, Any]:
    known = {key: row.get(key) for key in ("ranks", "nodes", "efficiency", "bucket_cap_mb", "note")}
    return {**known, "basis": row.get("basis", "assumed"), "extrapolated": row.get("extrapolated", True)}


def predict_schedules(settings: PredictionSettings, *, fits: Path, profile: Path | None, out: Path) -> Notes:
    notes = Notes()
    study = _Study(settings, fits, profile, notes)
    rows: dict[str, Rows] = {name: [] for name in _COLUMNS}
    layouts = layouts_to_schedule(study.curves, settings.ranks, settings.given_per_node)
    shown = None
    for layout in layouts:
        scenario = study.scenario(layout)
        if isinstance(scenario, str):
            rows["schedules"] += _in(layout, [{"status": scenario}])
            notes.warn(f"No prediction for {layout}: {scenario}.")
            continue
        rows["schedules"] += _in(layout, scenario.schedule_rows())
        rows["buckets"] += _in(layout, scenario.bucket_rows())
        shown = scenario
    if shown:
        rows["timeline"] = _in(shown.layout, shown.timeline_rows())
        rows["sparsity"] = _in(shown.layout, shown.density_rows())
        rows["layer_densities"] = _in(shown.layout, shown.layer_density_rows())

    forecast = [Layout.filling(count, settings.per_node) for count in settings.accelerators]
    points = study.scaling("forecast", forecast)
    rows["scaling"] = points + study.scaling("scheduled", [layout for layout in layouts if layout not in forecast])
    for name in () if settings.own_network else _REFERENCES:
        rows["scaling"] += study.scaling(
            name, [Layout(each.ranks, each.ranks) for each in forecast], preset_curves(name)
        )
    for name, columns in _COLUMNS.items():
        table = pd.DataFrame(rows[name], columns=["ranks", "nodes", *columns])
        write_table(table.astype({"messages": "Int64"}) if "messages" in table else table, out / f"{name}.csv")

    device = "as in the table of layers" if settings.layers else study.profile["device"]
    facts = {
        "model": settings.model,
        "own_model": settings.own_model,
        "own_network": settings.own_network,
        "batch_size": settings.batch_size,
    }
    source = ", ".join(dict.fromkeys(curve.source for curve in study.curves))
    summary = {**facts, "source": source, "device": device, "points": list(map(_point, points))}
    write_json(out / "scaling.json", {"format_version": SCALING_VERSION, **summary})
    notes.add(findings.tell(settings, shown, points, study.profile.get("device")))
    return notes
