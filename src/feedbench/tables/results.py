"""Our own tables. CSV is safe to open in a spreadsheet, and Parquet keeps exact values."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

# Apostrophes already in front are escaped too, so that reading undoes exactly what writing did.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def _escape(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unescape(value: object) -> object:
    return value[1:] if isinstance(value, str) and value.startswith("'") and _FORMULA.match(value) else value


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if not pd.api.types.is_numeric_dtype(table[name])]


def write_table(table: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
        return
    escaped = table.assign(**{name: table[name].astype(object).map(_escape) for name in _text_columns(table)})
    escaped.to_csv(path, index=False, lineterminator="\n")


def read_table(path: Path, text: Iterable[str] = ()) -> pd.DataFrame:
    """Only an empty cell is missing. The columns named in `text` stay text, and are "" where empty."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    text = list(text)
    # The fast parser ends a cell at a NUL.
    parser: dict[str, Any] = {"engine": "python"} if b"\0" in path.read_bytes() else {"float_precision": "round_trip"}
    table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""], **parser)
    table = table.assign(**{name: table[name].map(_unescape) for name in _text_columns(table)})
    return table.assign(**{name: table[name].astype(object).fillna("").astype(str) for name in text if name in table})
