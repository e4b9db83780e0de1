"""Columns of times and counts in users' tables, and the format version of our own."""

import numpy as np

from feedbench.errors import UserError
from feedbench.measuring.hardware import MEASUREMENT_VERSION
from feedbench.tables.user import UserTable

_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "µs": 1e6}


def time_columns(name: str, *aliases: str) -> dict[str, list[str]]:
    """A time must carry its unit in its name, as in `time_us` or `Time (ms)`."""
    return {f"{name}_{unit}": [f"{alias}_{unit}" for alias in aliases] for unit in _UNITS}


def seconds_in(table: UserTable, name: str, positive: bool = False) -> np.ndarray | None:
    """The column from `time_columns(name)` in seconds, if the table has it."""
    for unit, per_second in _UNITS.items():
        if (column := f"{name}_{unit}") in table:
            seconds = table.numbers(column) / per_second
            table.refuse(column, seconds < 0, "a time cannot be negative")
            table.refuse(column, positive & (seconds < 1e-12), "expected a time above 0")
            table.refuse(column, seconds > 86400, "that is more than a day; check the unit in the column's name")
            return seconds
    return None


def counts_in(table: UserTable, name: str, least: int, most: float, default: int | None = None) -> np.ndarray:
    """Whole numbers. A missing cell or column becomes `default`."""
    if name not in table and default is not None:
        return np.full(len(table), default)
    counts = table.numbers(name, np.nan if default is not None else None)
    bad = (counts < least) | (counts > most) | (counts % 1 > 0)
    table.refuse(name, bad, f"expected a whole number from {least} to {most:,.0f}")
    return np.nan_to_num(counts, nan=default or 0).astype(np.int64)


def check_size_and_version(table: UserTable, most_rows: int) -> None:
    if len(table) > most_rows:
        raise UserError(f"{table.path}: {len(table):,} rows, and the limit is {most_rows:,}; give fewer.")
    if "format_version" in table:
        newer = table.numbers("format_version", MEASUREMENT_VERSION) > MEASUREMENT_VERSION
        table.refuse("format_version", newer, "a newer feedbench wrote this table; upgrade feedbench")
