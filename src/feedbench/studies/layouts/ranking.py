"""Picks the best file and pattern for each way of reading, from the rows of layouts.csv with their `turns`."""

from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.studies.layouts.choices import GOALS
from feedbench.studies.layouts.rounds import shown_slower

# A smaller file is offered if it keeps this much of the best speed and saves this much of the disk.
COMPACT_SPEED, COMPACT_SAVING = 0.25, 0.1
# Files that were not timed side by side can differ by this factor through the machine's drift alone.
TIED_WITHIN = 1.25
_LOW, _HIGH = "samples_per_s_low", "samples_per_s_high"


def describe(row: Any) -> str:
    """A file in a few words."""
    codec = "no codec" if row["codec"] == "none" else row["codec"]
    parts = [f"{row['library']} {row['layout']}", codec if pd.isna(row["level"]) else f"{codec} {row['level']:.0f}"]
    if row["layout"] == "single_array" and row["chunk_shape"] != "contiguous":
        rows = row["chunk_rows"]
        parts.append("auto chunks" if rows == "auto" else f"chunks of {rows}")
    return f"{Path(row['file']).name} ({', '.join(parts)})" if row["own_file"] else ", ".join(parts)


def best_per_file(table: pd.DataFrame, goal: str) -> pd.DataFrame:
    """Each file's fastest pattern for the goal, fastest first. Give it the rows of one state of the page cache."""
    rows = table[(table["status"] == "ok") & table["pattern"].isin(GOALS[goal])]
    return rows.sort_values("samples_per_s", ascending=False, kind="stable").drop_duplicates(["file", "library"])


def _tied(row: Any, other: Any) -> bool:
    if row["side_by_side"] == other["side_by_side"] and min(len(row["turns"]), len(other["turns"])) > 1:
        return not any(shown_slower(one["turns"], two["turns"]) for one, two in ((row, other), (other, row)))
    overlap = other[_HIGH] >= row[_LOW] and other[_LOW] <= row[_HIGH]
    return bool(overlap or 1 / TIED_WITHIN <= other["samples_per_s"] / row["samples_per_s"] <= TIED_WITHIN)


def _choice(row: Any, goal: str, choice: str, ranked: pd.DataFrame) -> dict[str, Any]:
    tied = [other for _, other in ranked.drop(index=row.name).iterrows() if _tied(row, other)]
    return {
        "goal": goal,
        "page_cache": row["page_cache"],
        "choice": choice,
        "description": describe(row),
        **row[["pattern", "samples_per_s", _LOW, _HIGH, "file_bytes"]],
        "size_over_data": row["file_bytes"] / row["data_bytes"],
        "over_slowest": row["samples_per_s"] / ranked["samples_per_s"].iloc[-1],
        "tied_with": "; ".join(describe(other) for other in tied),
        "data": row["data"],
    }


def choose(table: pd.DataFrame) -> pd.DataFrame:
    """The fastest, and where there is one a compact alternative. Only files of the same data are ranked together."""
    choices = []
    for _, rows in table.groupby(["data", "page_cache"], sort=False):
        for goal in GOALS:
            ranked = best_per_file(rows, goal)
            if ranked.empty:
                continue
            fastest = ranked.iloc[0]
            choices.append(_choice(fastest, goal, "fastest", ranked))
            fast = ranked[ranked["samples_per_s"] >= COMPACT_SPEED * fastest["samples_per_s"]]
            smallest = fast.loc[fast["file_bytes"].idxmin()]
            if smallest["file_bytes"] <= (1 - COMPACT_SAVING) * fastest["file_bytes"]:
                choices.append(_choice(smallest, goal, "compact", ranked))
    return pd.DataFrame(choices) if choices else pd.DataFrame(columns=["goal", "page_cache", "choice", "data"])


def blurred_goals(table: pd.DataFrame) -> list[str]:
    """Those where noise, and not likeness, makes a tie. Only the page cache that the advice leads with counts."""
    blurred = set()
    for _, rows in table.groupby("data"):
        leading = rows[rows["page_cache"] == rows["page_cache"].iloc[0]]
        for goal in GOALS:
            ranked = best_per_file(leading, goal)
            slow = ranked[ranked["samples_per_s"] < ranked["samples_per_s"].max() / 2]
            if any(_tied(ranked.iloc[0], row) for _, row in slow.iterrows()):
                blurred.add(goal)
    return [goal for goal in GOALS if goal in blurred]


def rounded(value: float) -> str:
    """Three significant digits, written out."""
    return f"{float(f'{value:.3g}'):,.10g}"
