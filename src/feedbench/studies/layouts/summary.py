"""Joins the measurements into the study's tables, and says what to do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import read_json
from feedbench.measuring.intervals import rate_of
from feedbench.notes import Notes
from feedbench.studies.layouts.passes import as_turns
from feedbench.studies.layouts.ranking import blurred_goals, choose, describe, rounded
from feedbench.tables.results import write_table
from feedbench.units import counted, format_bytes

_FIRST = [
    *("library", "layout", "codec", "level", "chunk_rows", "pattern", "page_cache", "samples", "samples_per_s"),
    *("samples_per_s_low", "samples_per_s_high", "bytes_per_s", "open_s", "file_bytes", "write_s", "status"),
    *("complete", "repeats", "unstable", "chunk_shape", "chunk_cache_bytes", "data", "data_bytes", "own_file", "file"),
    "side_by_side",
]
_WHOLE_NUMBERS = ("level", "samples", "file_bytes", "chunk_cache_bytes", "repeat", "repeats")
_GOALS = {"whole": "To load it whole", "sequential": "To read it in order", "random": "To read it at random"}


def _frame(rows: list[dict[str, Any]], first: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    table = table.reindex(columns=[*first, *(name for name in table.columns if name not in first)])
    return table.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in table.columns})


def _combined(repeats: list[dict[str, Any]]) -> dict[str, Any]:
    """One failed repeat fails the row, since its data may be wrong."""
    failed = [each for each in repeats if each["status"] != "ok"]
    row = {key: value for key, value in (failed or repeats)[0].items() if key not in ("repeat", "timed_s")}
    if failed:
        return row
    turns, measured = as_turns(repeats), pd.DataFrame(repeats)
    rate = rate_of(turns)
    return row | {
        "samples": int(measured["samples"].median()),
        "samples_per_s": rate.median,
        "samples_per_s_low": rate.low,
        "samples_per_s_high": rate.high,
        "bytes_per_s": rate.median * row["data_bytes"] / row["file_samples"],
        "open_s": measured["open_s"].median(),
        "cpu_share": measured["cpu_share"].median(),
        "complete": bool(measured["samples"].min() == row["file_samples"]),
        "repeats": len(repeats),
        "turns": turns,
        "unstable": rate.unstable,
    }


def combine_repeats(repeats: list[dict[str, Any]]) -> pd.DataFrame:
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in repeats:
        groups.setdefault(tuple(row[key] for key in ("file", "library", "pattern", "page_cache")), []).append(row)
    return _frame([_combined(group) for group in groups.values()], _FIRST)


def _cost(choice: Any) -> str:
    return (
        f"{choice.description}, read by `{choice.pattern}`: {rounded(choice.samples_per_s)} samples/s, "
        f"{format_bytes(choice.file_bytes)} on disk ({choice.size_over_data:.0%} of the data)"
    )


def advice(choices: pd.DataFrame) -> list[str]:
    lines = []
    for data, rows in choices.groupby("data", sort=False):
        state = rows["page_cache"].iloc[0]
        lines.append(f"HDF5 layouts for {data}, with a {state} page cache:")
        for goal, chosen in rows.groupby("goal", sort=False):
            here = chosen[chosen["page_cache"] == state]
            if here.empty:
                continue
            best, *compact = here.itertuples()
            line = f"{_GOALS[str(goal)]}: {_cost(best)}."
            if best.tied_with:
                line += f" Tied with {counted(str(best.tied_with).count('; ') + 1, 'other file')}."
            line += "".join(f" To save disk: {_cost(each)}." for each in compact)
            for other in chosen[(chosen["page_cache"] != state) & (chosen["choice"] == "fastest")].itertuples():
                winner = "" if other.description == best.description else f"{other.description} leads at "
                line += f" {str(other.page_cache).capitalize()}: {winner}{rounded(other.samples_per_s)} samples/s."
            lines.append(line)
    return lines


def cautions(table: pd.DataFrame) -> list[str]:
    good, notes = table[table["status"] == "ok"], []
    for status, rows in table[table["status"] != "ok"].groupby("status", sort=False):
        files = list(dict.fromkeys(describe(row) for _, row in rows.iterrows()))
        more = f" and {counted(len(files) - 1, 'other file')}" if len(files) > 1 else ""
        notes.append(f"{counted(len(rows), 'layout measurement')} of {files[0]}{more}: {str(status).rstrip('.')}.")
    if good.empty:
        return notes
    if blurred := blurred_goals(good):
        notes.append(
            f"For {' and '.join(blurred)} reading, the repeats vary too much to tell the fastest file from one at half "
            "its rate; use an idle machine, or raise layouts.seconds."
        )
    # A warm pass waits for nothing but a core.
    if starved := ((good["page_cache"] == "warm") & (good["cpu_share"] < 0.8)).sum():
        notes.append(
            f"The machine was busy during {counted(starved, 'layout measurement')} (see the column cpu_share), which "
            "can change the ranking. Measure again when it is idle, after `feedbench clean --timings`."
        )
    packed = good[(good["layout"] == "single_array") & (good["codec"] != "none")]
    if (packed["chunk_cache_bytes"] > packed["data_bytes"] / 2).any():
        notes.append(
            "HDF5's chunk cache holds over half of the data of some compressed files, so their random reads would be "
            "far slower on a larger dataset. To see that, raise layouts.samples or lower layouts.chunk_cache."
        )
    for column, what in (("cpu", "processors"), ("file_system", "file systems")):
        if good[column].nunique() > 1:
            notes.append(f"The layouts were measured on different {what}: {', '.join(good[column].unique())}.")
    return notes


def rank_layouts(readings: Sequence[Path], out: Path) -> Notes:
    repeats = [row for folder in readings for row in read_json(folder / "repeats.json")]
    table = combine_repeats(repeats)
    choices = choose(table)
    write_table(table.drop(columns="turns", errors="ignore"), out / "layouts.csv")
    write_table(_frame(repeats, [*_FIRST[:7], "repeat", *_FIRST[7:9]]), out / "layout_repeats.csv")
    write_table(choices, out / "layout_choices.csv")
    return Notes(findings=advice(choices), warnings=cautions(table))
