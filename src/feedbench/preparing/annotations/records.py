"""The records of any format, in one shape, and the stage that reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import feather

from feedbench.notes import Notes
from feedbench.preparing.annotations.settings import ReadingSettings

NO_TIME = -1.0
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


def read_annotations(settings: ReadingSettings, out: Path, processes: int) -> Notes:
    records = read_records(Request(settings.path, settings.kind, settings.columns, processes))
    records.save(out)
    notes = Notes(warnings=list(records.warnings))
    if (records.rows["time_ms"] < 0).all():
        notes.warn(f"No record of {settings.path} has a time. Such records fail unless filter.min_time_ms is -1.")
    return notes
