"""The staged search beside the full grid: python benchmarks/search.py IMAGES DIR [--loaders YAML] [--rounds N]

DIR keeps the results, so a second call measures only the final pairing again.
"""

import argparse
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml
from goals import MISSED, confirmed_trial, in_turns, report, run_workflow

from feedbench.files import read_json
from feedbench.measuring.intervals import ratio_of
from feedbench.studies.loaders.trial import CANDIDATE, SOURCE, Setting, Trial, Turn, label
from feedbench.tables.results import read_table
from feedbench.workflow.planner import closure
from feedbench.workflow.tasks import Task


def search(images: str, kind: str, loaders: dict[str, Any]) -> tuple[Any, tuple[Trial, Setting]]:
    """The confirmed candidates, and the fastest at its setting."""
    table = f"results/{kind}/tables/ranking.csv"
    run_workflow(Path.cwd(), table, images=images, name=kind, loaders=loaders | {"search": kind})
    tasks = closure([Task(**read_json(Path(f"results/cache/views/{kind}/tables/ranking.csv.json"))["task"])])
    ranking = read_table(Path(table))
    best = ranking.iloc[0]
    # A job opens its log and its lock when it starts, and writes its marker when it ends.
    jobs = [task for task in tasks if read_json(task.description)["machine"] and (task.folder / "log.txt").exists()]
    took_s = sum(task.marker.stat().st_mtime - (task.folder / "lock").stat().st_mtime for task in jobs)
    setting = int(best["workers"]), int(best["batch_size"])
    print(f"{kind}: {label(*best[CANDIDATE])} at {setting}, the best of {len(ranking)} in {took_s:.0f} s")
    return ranking.query("stage == 'confirm'"), (confirmed_trial(tasks, dict(best[CANDIDATE])), setting)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loaders", type=yaml.safe_load, default={}, help="keys under `loaders` that narrow both")
    parser.add_argument("--rounds", type=int, default=50, help="of the two winners side by side")
    given = parser.parse_args()
    images = str(given.images.absolute())
    given.folder.mkdir(parents=True, exist_ok=True)
    with chdir(given.folder):
        ranking, staged = search(images, "staged", given.loaders)
        small = ranking["whole_bytes"] <= ranking.loc[ranking["store"] == SOURCE, "whole_bytes"].iloc[0]
        report("The best of all over the baseline", ranking["speedup"].iloc[0], low=18)
        report("The best within the source's disk", ranking.loc[small, "speedup"].iloc[0], low=6)
        _, grid = search(images, "grid", given.loaders)
        rows = in_turns([staged, grid], Turn(0.1, 1), given.rounds)
        ratio = ratio_of(rows[: given.rounds], rows[given.rounds :])
        report(f"The search's winner over the grid's ({ratio.low:.2f} to {ratio.high:.2f})", ratio.median, low=0.95)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
