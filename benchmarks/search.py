"""The staged search beside the full grid, and its winners beside the baseline: python benchmarks/search.py IMAGES DIR

DIR keeps the results, so a second call measures only the final pairing again.
"""

import sys
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

from goals import MISSED, confirmed_trial, fresh_row, report, run_workflow

from feedbench.files import read_json
from feedbench.studies.loaders.trial import CANDIDATE, SOURCE, label
from feedbench.tables.results import read_table
from feedbench.workflow.planner import closure
from feedbench.workflow.tasks import Task

ROUNDS = 7


def search(images: str, kind: str) -> tuple[Any, list[Task]]:
    """The confirmed candidates, and the timed tasks behind them."""
    run_workflow(Path.cwd(), "loaders", images=images, name=kind, loaders={"search": kind})
    tables = Task(**read_json(Path(f"results/cache/views/{kind}/tables/ranking.csv.json"))["task"])
    timed = [task for task in closure([tables]) if read_json(task.description)["machine"]]
    return read_table(tables.out / "ranking.csv").query("stage == 'confirm'"), timed


def seconds(tasks: list[Task]) -> float:
    """A job creates its lock when it starts, and its marker when it ends."""
    return sum(task.marker.stat().st_mtime - (task.folder / "lock").stat().st_mtime for task in tasks)


def rate_afresh(winner: Any, tasks: list[Task]) -> float:
    row = fresh_row(confirmed_trial(tasks, winner.to_dict()), int(winner["workers"]), int(winner["batch_size"]))
    return float(row["samples_per_s"])


def main() -> int:
    images, folder = str(Path(sys.argv[1]).absolute()), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        ranking, staged = search(images, "staged")
        source_bytes = ranking.loc[ranking["store"] == SOURCE, "whole_bytes"].iloc[0]
        report("The best of all over the baseline", ranking["speedup"].iloc[0], low=18)
        report(
            "The best within the source's disk",
            ranking.loc[ranking["whole_bytes"] <= source_bytes, "speedup"].iloc[0],
            low=6,
        )

        everything, grid = search(images, "grid")
        winners = (ranking.iloc[0], staged), (everything.iloc[0], grid)
        for (winner, tasks), kind in zip(winners, ("staged", "grid"), strict=True):
            setting = f"{winner['workers']} workers, batch {winner['batch_size']}"
            took = f"{seconds(tasks):.0f} s, {seconds(tasks[-1:]):.0f} of them in confirm"
            print(f"{kind}: {label(*winner[CANDIDATE])}, {setting}; {took}")
        pairs = [[rate_afresh(*winner) for winner in winners] for _ in range(ROUNDS)]
        report("The search's winner over the grid's", median(ours / theirs for ours, theirs in pairs), low=0.95)
        report("The search's time over the grid's", seconds(staged) / seconds(grid), high=1 / 3)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
