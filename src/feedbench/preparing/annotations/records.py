"""The records of any format, in one shape, and the stage that reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import feather

from feedbench.notes import Notes
from feedbench.preparing.annotations.settings import ReadingSettings
from feedbench.tables.user_columns import quoted

NO_TIME = -1.0
# Nobody judges a picture in less.
_PLAUSIBLE_FROM_MS = 50
Texts = pd.Series | pd.Categorical | list[str]
_READERS = {"ffcv": "from_ffcv", "table": "from_table", "folder": "from_xml", "archive": "from_xml"}


@dataclass(frozen=True)
class Request:
    """What a format's `read_records` is given."""

    path: Path
    kind: str
    columns: dict[str, str] = field(default_factory=dict)
    """The user's own names for the fields."""
    processes: int = 1
    text_encoding: str | None = None


@dataclass(frozen=True)
class Records:
    rows: pd.DataFrame
    """In the input's order: `selected`, `time_ms`, and `worker` and `assignment` (categories, "" where missing).

    The image is `name` (a row of `names`) or `index`, or with neither the record's own position. An FFCV file adds
    `label`.
    """
    names: pd.DataFrame | None = None
    """Each distinct `name` of an image, and the `problem` for which its XML file gave no record, or ""."""
    warnings: Sequence[str] = ()
    """Given when the records are read, and not saved."""
    time_name: str = ""
    """What the file calls the times, which may tell their unit."""

    def save(self, folder: Path) -> None:
        self.rows.to_feather(folder / "records.arrow", compression="uncompressed", chunksize=len(self.rows))
        if self.names is not None:
            self.names.to_feather(folder / "names.arrow")

    @classmethod
    def load(cls, folder: Path) -> "Records":
        names = folder / "names.arrow"
        rows = feather.read_table(folder / "records.arrow", memory_map=True).to_pandas(split_blocks=True)
        return cls(rows, pd.read_feather(names) if names.exists() else None)


def as_rows(
    selected: np.ndarray, time_ms: np.ndarray, worker: Texts, assignment: Texts, **image: np.ndarray
) -> pd.DataFrame:
    columns = {
        "selected": selected,
        "time_ms": np.where(time_ms >= 0, time_ms, NO_TIME),
        "worker": pd.Categorical(worker),
        "assignment": pd.Categorical(assignment),
    }
    return pd.DataFrame(columns | image, copy=False)


def read_records(request: Request) -> Records:
    records: Records = import_module(f"feedbench.preparing.annotations.{_READERS[request.kind]}").read_records(request)
    return records


def _unit_in(name: str) -> str | None:
    """`WorkTimeInSeconds`, `time (s)` and `time_ms` name their unit."""
    words = "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)).lower()
    if re.search(r"(^|_)(ms|msecs?|millis|milli_?sec(ond)?s?)$", words):
        return "ms"
    return "s" if re.search(r"(_s|(^|_)secs?|(^|_|timein|time)(?<!micro_)(?<!nano_)seconds?)$", words) else None


def _in_milliseconds(records: Records, settings: ReadingSettings, notes: Notes) -> Records:
    times, unit = records.rows["time_ms"], settings.time_unit or _unit_in(records.time_name)
    if unit is None and (median := times[times > 0].median()) < _PLAUSIBLE_FROM_MS:
        notes.warn(
            f"The times of {settings.path} are assumed to be milliseconds, but their median is only {median:g}. If "
            "they are seconds, set filter.time_unit to s; ms ends this warning."
        )
    if unit != "s":
        return records
    if not settings.time_unit:
        notes.say(f"{quoted(records.time_name)} is read as seconds, by its name; filter.time_unit overrides that.")
    # Rounding keeps 1.001 s from falling short of 1,001 ms.
    return replace(records, rows=records.rows.assign(time_ms=(times * 1000).round(6).where(times >= 0, NO_TIME)))


def read_annotations(settings: ReadingSettings, out: Path, processes: int) -> Notes:
    records = read_records(Request(settings.path, settings.kind, settings.columns, processes, settings.text_encoding))
    notes = Notes(warnings=list(records.warnings))
    records = _in_milliseconds(records, settings, notes)
    records.save(out)
    if (records.rows["time_ms"] < 0).all():
        notes.warn(f"No record of {settings.path} has a time. Such records fail unless filter.min_time_ms is -1.")
    return notes
