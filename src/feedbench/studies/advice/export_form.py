"""Chooses the export's store and encoding: what the user names, and the rest from the measurements."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.errors import UserError
from feedbench.files import read_json
from feedbench.notes import Notes
from feedbench.preparing.export.settings import ExportForm, ExportSettings, Tuning
from feedbench.studies.advice.capacity import TrainingJob
from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.ladder import Ladder, without_in_place
from feedbench.studies.advice.settings import Node
from feedbench.studies.loaders.ranking import within_limits
from feedbench.studies.loaders.settings import Limits
from feedbench.studies.loaders.trial import IN_PLACE, SOURCE
from feedbench.tables.results import read_table


def choose_form(
    settings: ExportSettings, loaders: Path | None, recommendation: Path | None
) -> tuple[ExportForm, Notes]:
    """A form that the user names in full needs neither of the inputs."""
    if settings.store and settings.encoding:
        return ExportForm(settings.store, settings.encoding), Notes()
    assert loaders
    assert recommendation
    answer, notes = read_json(recommendation / "recommendation.json"), Notes()
    if settings.store or settings.encoding:
        ranking, rows = (read_table(loaders / f"{name}.csv") for name in ("ranking", "loaders"))
        return _best_matching(settings, answer, without_in_place(ranking), rows), notes
    if not answer["best_converted"]:
        why = answer["sentences"][0] if answer["decision"] == "none" else "No copy was confirmed within your limits."
        raise UserError(f"nothing to export. {why} You can set export.store and export.encoding.")
    if advice := {"keep": "keep what you have", IN_PLACE: "read your files in place"}.get(answer["decision"]):
        notes.warn(f"The advice is to {advice}. The export is the best of the converted forms.")
    return _form_of(answer["best_converted"]), notes


def _best_matching(
    settings: ExportSettings, answer: Mapping[str, Any], ranking: pd.DataFrame, rows: pd.DataFrame
) -> ExportForm:
    """What would have been recommended, had only the named store or encoding been measured."""
    key, value = ("store", settings.store) if settings.store else ("encoding", settings.encoding)
    limits = Limits(settings.limits.disk_budget, settings.limits.min_psnr)
    named = ranking[(ranking[key] == value) & (ranking["store"] != SOURCE)]
    matching = within_limits(named, limits.disk_budget, limits.min_psnr)
    if matching.empty:
        raise UserError(f"config key export.{key}: no measured {value} is within the limits; name store and encoding.")
    job = TrainingJob(Demand(**answer["demand"]), Node(**answer["node"]))
    # A form that was no finalist has only its brief timing, which must not cost the user pixels for all that.
    ladder = Ladder(matching.assign(stage="confirm"), rows, job, limits, answer["size"], answer["goal"])
    return _form_of(ladder.best() or matching.iloc[0].to_dict())


def _form_of(row: Mapping[Any, Any]) -> ExportForm:
    tuning = Tuning(row["engine"], row["workers"], row["batch_size"])
    return ExportForm(row["store"], row["encoding"], row["whole_bytes"], tuning)
