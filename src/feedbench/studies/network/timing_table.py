"""Reads a table of ranks, bytes and seconds, such as the one that `feedbench.network.measure` writes."""

from pathlib import Path

import numpy as np

from feedbench.errors import UserError
from feedbench.studies.network.config import MAX_RANKS, collective_name
from feedbench.studies.network.quantities import check_size_and_version, counts_in, seconds_in, time_columns
from feedbench.studies.network.timings import Run
from feedbench.tables.user import read_user_table

MAX_ROWS = 200_000
_COLUMNS: dict[str, list[str]] = {
    "bytes": ["size", "size_bytes", "size_b", "message_bytes", "message_size"],
    **time_columns("time", "latency", "avg_latency", "duration"),
    "ranks": ["world_size", "processes", "nranks"],
    "nodes": ["nnodes", "hosts"],
    "collective": ["operation", "op"],
    "hardware": [],
    "format_version": [],
}
_COLUMNS["time_s"].append("seconds")


def read_timing_table(path: Path, encoding: str | None = None) -> list[Run]:
    table = read_user_table(path, _COLUMNS, required=["bytes"], encoding=encoding)
    check_size_and_version(table, MAX_ROWS)
    seconds = seconds_in(table, "time", positive=True)
    if seconds is None:
        raise UserError(f'{path}: no column gives the time with its unit; name it "seconds", "time_ms" or "time_us".')
    sizes = counts_in(table, "bytes", 0, 1e15)
    ranks, nodes = (counts_in(table, name, 1, MAX_RANKS, default=0) for name in ("ranks", "nodes"))
    spelled, hardware = (
        table.text(name).tolist() if name in table else [""] * len(table) for name in ("collective", "hardware")
    )
    names = {each: collective_name(each) for each in set(spelled)}
    unknown = np.array([bool(each) and not names[each] for each in spelled])
    table.refuse("collective", unknown, "expected a collective such as all_reduce or all_gather")
    runs: dict[tuple[str | None, int | None, int | None, str], Run] = {}
    for row, line in enumerate(table.lines):
        key = names[spelled[row]], int(ranks[row]) or None, int(nodes[row]) or None, hardware[row]
        runs.setdefault(key, Run(int(line), *key, likely_collective="all_reduce")).rows.append(
            (float(sizes[row]), float(seconds[row]))
        )
    return list(runs.values())
