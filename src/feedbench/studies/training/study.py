"""Turns logs or a profile into the study's tables, findings and demand."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import read_json, write_json
from feedbench.fitting.drift import without_drift
from feedbench.fitting.memory_saving import best_measured
from feedbench.loading.watching.log import is_watch_log, read_watch_log
from feedbench.notes import Notes
from feedbench.studies.training.curve_tables import few_points_table, points_table, predictions_table
from feedbench.studies.training.decisions import Fit, fit_series, fits_table
from feedbench.studies.training.findings import cautions, findings, some
from feedbench.studies.training.log_files import RowNotes, log_files
from feedbench.studies.training.logs import read_logs
from feedbench.studies.training.series import Series, join_series
from feedbench.studies.training.settings import DEMO_DEVICE_BYTES, DecisionSettings, LogFitSettings, ProfileFitSettings
from feedbench.studies.training.watched import watched_demand
from feedbench.studies.workload.settings import BUILT_IN_NOTE
from feedbench.tables.results import read_table, write_table
from feedbench.units import counted


def _binary(size: float) -> str:
    return f"{size / 2**30:.4g} GiB" if size >= 2**30 else f"{size / 2**20:.4g} MiB"


def _demand(fits: Sequence[Fit], device: str, own: bool) -> list[dict[str, Any]]:
    """What each series consumes at its best. One with too few points for a fit still has a measured rate."""
    entries = []
    for fit in fits:
        best = fit.best if fit.time else best_measured(*fit.series.step_times, fit.limit.batch)
        if best and best.batch:
            rate = {"batch_size": best.batch, "samples_per_s": best.samples_per_s, "basis": best.basis}
            entries.append({**fit.series.names, **rate, "device": device, "own": own})
    return entries


def _decide(
    settings: DecisionSettings, series: Sequence[Series], out: Path, notes: Notes
) -> tuple[pd.DataFrame, list[Fit]]:
    device_bytes, share = settings.device_memory, settings.usable_share
    budget = device_bytes * share if device_bytes else None
    fits = [fit_series(each, budget, settings.use_failures) for each in series]
    table, points = fits_table(fits, budget), points_table(series)
    few_points = few_points_table(series, settings.seed)
    write_table(table, out / "training_fits.csv")
    write_table(points, out / "training_points.csv")
    write_table(predictions_table(fits), out / "training_predictions.csv")
    write_table(few_points, out / "training_few_points.csv")
    if device_bytes:
        notes.say(f"For a device of {_binary(device_bytes)}, of which {share:.0%} is usable:")
    elif series:
        notes.warn("Without training.device_memory, each largest batch is only the largest that ran.")
    for finding in findings(table, few_points):
        notes.say(finding)
    for caution in cautions(fits, table, points, budget is not None, isinstance(settings, LogFitSettings)):
        notes.warn(caution)
    return table, fits


def fit_training_logs(settings: LogFitSettings, *, out: Path) -> Notes:
    notes, files = Notes(), log_files([Path(path) for path in settings.reading.logs], RowNotes())
    watched = {name: read_watch_log(path) for name, path in files.items() if is_watch_log(path)}
    demand = watched_demand(watched, out, notes)
    if len(watched) < len(files):
        demand += _fit_runs(settings, out, notes)
    write_json(out / "demand.json", demand)
    return notes


def _fit_runs(settings: LogFitSettings, out: Path, notes: Notes) -> list[dict[str, Any]]:
    logs = read_logs(settings.reading.as_config(), settings.text_encoding)
    notes.warnings += logs.warnings
    series = join_series(logs.runs, logs.notes)
    table, fits = _decide(settings, series, out, notes)
    treated = logs.notes.table()
    write_table(treated, out / "training_log_notes.csv")
    units = table.loc[table["memory_unit"] != "", "memory_unit"].value_counts()
    if len(units):
        read = ", ".join(f"{unit} in {count:,} series" for unit, count in units.items())
        notes.say(f"The unit of the peak memory was inferred: {read}. training.columns.memory_unit overrides it.")
    if len(treated):
        counts = treated.drop_duplicates(["file", "line", "action"])["action"].value_counts()
        done = ", ".join(f"{counted(count, 'row')} {action}" for action, count in counts.items())
        notes.warn(f"In the training logs: {done}. tables/training_log_notes.csv gives each one's line and reason.")
    unmatched = treated.loc[treated["action"] == "unmatched", ["file", "line"]].merge(logs.runs[logs.runs["failed"]])
    if len(unmatched):
        notes.warn(
            f"Failed runs of {some(unmatched['network'] + ' ' + unmatched['method'])} match no one series and so bound "
            "no batch size; training.rename_methods and training.where can match them."
        )
    if not series:
        notes.warn("The training logs hold only failed runs, so nothing is fitted.")
    if settings.own_variants and logs.absent_variants:
        notes.warn(f"No log has the key {' or '.join(logs.absent_variants)} of training.variants; check its spelling.")
    return _demand(fits, "logs", True)


def fit_training(settings: ProfileFitSettings, *, profile: Path, out: Path) -> Notes:
    notes, own = Notes(), settings.own
    device = read_json(profile / "device.json")
    rows = read_table(profile / "training_profile.csv", text=["network", "method", "status"])
    rows = rows[(rows["status"] == "ok") | rows["out_of_memory"]].copy()
    timed = rows[rows["status"] == "ok"]
    points = timed.groupby(["method", "batch_size"]).ngroup()
    rows.loc[timed.index, "step_time_s"] = without_drift(points, timed["repeat"], timed["step_time_s"])
    runs = rows[["network", "method", "batch_size", "step_time_s"]].assign(
        file="training_profile.csv",
        line=rows.index + 2,
        variant=pd.Series([()] * len(rows), index=rows.index, dtype=object),
        memory_bytes=rows["peak_memory_bytes"],
        memory_unit="",
        failed=rows["out_of_memory"],
        wanted=True,
    )
    device_bytes = settings.device_memory or device["memory_bytes"]
    if not own:
        notes.say(BUILT_IN_NOTE)
    if not own and not device_bytes:
        device_bytes = DEMO_DEVICE_BYTES
        notes.say("The device below is imagined, to match that network's size; set training.device_memory.")
    series = join_series(runs, RowNotes())
    _, fits = _decide(replace(settings, device_memory=device_bytes), series, out, notes)
    write_json(out / "demand.json", _demand(fits, device["type"], own))
    if runs["failed"].all():
        notes.say("No step could be measured; the warnings say why.")
        return notes
    where = "they say little about a GPU" if device["type"] == "cpu" else "batches are synthetic and already there"
    notes.say(f"The steps ran on {device['name']}; {where}.")
    return notes
