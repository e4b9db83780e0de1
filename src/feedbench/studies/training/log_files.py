"""Opens training logs. Programs write them and get killed, so one bad line or cell costs only itself."""

import json
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.files import files_under
from feedbench.loading.watching.log import is_watch_log
from feedbench.tables.user import UserTable, read_user_table
from feedbench.tables.user_columns import Wanted
from feedbench.tables.user_json import read_json_rows
from feedbench.tables.user_text import read_text
from feedbench.tables.user_values import MISSING

_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet"}
_NUMBER = r"[+\-−]?[\d.,'’\s]*\d[.,]?(?:[eE][+-]?\d{1,2})?"


@dataclass
class RowNotes:
    """What became of each row that was not used as it stood."""

    rows: list[tuple[str, int | None, str, str]] = field(default_factory=list)

    def add(self, file: str, line: int | None, action: str, reason: str) -> None:
        self.rows.append((file, line, action, reason))

    def add_rows(self, rows: pd.DataFrame, action: str, reasons: str | Iterable[str]) -> None:
        each = [reasons] * len(rows) if isinstance(reasons, str) else reasons
        for file, line, reason in zip(rows["file"], rows["line"], each, strict=True):
            self.add(file, line, action, reason)

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.rows, columns=["file", "line", "action", "reason"]).astype({"line": "Int64"})
        return table.sort_values(["file", "line"], kind="stable", ignore_index=True)


def _is_named_like_a_table(file: Path) -> bool:
    return not _SUFFIXES.isdisjoint(map(str.lower, file.suffixes))


def log_files(paths: Sequence[Path], notes: RowNotes) -> dict[str, Path]:
    """Each file once, under the shortest path that tells it from the others."""
    found: dict[Path, Path] = {}
    for path in paths:
        visible = [
            file
            for file in files_under(path)
            if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
        ]
        logs = [file for file in visible if file == path or _is_named_like_a_table(file) or is_watch_log(file)]
        if not logs:
            raise UserError(f"{path}: no JSON Lines, CSV, TSV or Parquet file is in this folder; name the logs.")
        for file in sorted(set(visible) - set(logs)):
            notes.add(str(file.relative_to(path.parent)), None, "dropped", "the file's name is not that of a table")
        found = {file.resolve(): file for file in logs} | found
    root = os.path.commonpath([file.parent for file in found.values()])
    return {str(file.relative_to(root)): file for file in sorted(found.values())}


def folded(name: str) -> str:
    """Names that differ only in letter case or in their Unicode form are one name."""
    return unicodedata.normalize("NFKC", name).casefold()


def network_of(path: Path) -> str:
    """The name for the rows that have none."""
    return Path(path.name.removesuffix(".gz")).stem


def _is_record(line: str) -> bool:
    try:
        return isinstance(json.loads(line.rstrip().rstrip(",")), dict)
    except (ValueError, RecursionError):
        return False


def open_log(name: str, wanted: Wanted, encoding: str | None, notes: RowNotes) -> UserTable:
    """In JSON Lines, a line that is no record is dropped, as long as most are."""
    path, warnings = wanted.path, list[str]()
    try:
        return read_user_table(path, wanted.spellings, wanted.required, encoding=encoding)
    except UserError as error:
        refusal = error
    try:
        lines = read_text(path, encoding, warnings.append).split("\n")
    except (UserError, OSError):
        raise refusal from None
    filled = [at for at, line in enumerate(lines) if line.strip() and not line.lstrip().startswith(("//", "#"))]
    broken = [at for at in filled if not _is_record(lines[at])]
    if not 0 < len(broken) <= len(filled) / 2:
        raise refusal
    for at in broken:
        notes.add(name, at + 1, "dropped", "not a whole JSON record")
        lines[at] = ""
    return UserTable(path, read_json_rows("\n".join(lines), wanted), warnings)


def numbers_or_nan(table: UserTable, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of a column, and which cells hold something else. A column of mostly "12 ms" is refused."""
    text = table.text(column)
    given = ~text.str.lower().isin(MISSING).to_numpy(bool)
    unreadable = given & ~text.str.normalize("NFKC").str.fullmatch(_NUMBER).to_numpy(bool)
    words = text.str.contains(r"\d").to_numpy(bool) != given
    # A number with a unit or a mark that we cannot read is probably the rule in this column, and not an accident.
    if (unreadable & ~words).sum() > given.sum() / 2:
        unreadable &= words
    return table.emptied(column, unreadable).numbers(column, np.nan), unreadable
