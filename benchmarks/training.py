"""Do repeated demo runs of the training and network studies agree, and predict well? Run it on an idle machine.

python benchmarks/training.py [--runs 10] [--folder DIR] [--effort standard] [--logs DIR]

Runs that the folder already holds are kept, so the ten can be made in pieces. `--logs` names PAPAYA's published logs.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from goals import MISSED, report, run_workflow

from feedbench.fitting.batch_curves import LEAST_POINTS, fit_step_time
from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.logs import read_logs
from feedbench.studies.training.series import join_series
from feedbench.tables.results import read_table

TABLES = [f"results/run/tables/{name}.csv" for name in ("training_fits", "schedules", "network_fits")]


def repeated_demos(folder: Path, runs: int, effort: str) -> None:
    verdicts, errors, lost = defaultdict(list), [], []
    for number in range(runs):
        own = folder / f"{effort}-{number}"
        if not all((own / table).exists() for table in TABLES):
            seconds = run_workflow(own, *TABLES, effort=effort, seed=number, studies=["training", "network"])
            print(f"Run {number + 1} took {seconds:.0f} s.", flush=True)
        fits, schedules, collectives = (read_table(own / table) for table in TABLES)
        for table, name in ((fits, "method"), (schedules, "schedule")):
            for question, verdict in table.dropna(subset="verdict")[[name, "verdict"]].to_numpy():
                verdicts[question].append(verdict)
        errors.append(fits["cv_error"].median())
        lost.append((collectives["cv_error"] - collectives["line_cv_error"]).max())
    for question, given in verdicts.items():
        print(f"{question}: " + ", ".join(f"{verdict} in {given.count(verdict)}" for verdict in sorted(set(given))))
    opposed = sum({"pays", "does not pay"} <= set(given) for given in verdicts.values())
    report("Questions with opposite verdicts", opposed, high=0)
    print("Held-out error of the step times in each run: " + ", ".join(f"{error:.1%}" for error in errors))
    report("Their median in %", 100 * float(np.median(errors)), high=7)
    report("Points by which a collective's fit is worse than one line, at most", 100 * max(lost), high=0)


def published_logs(folder: Path) -> None:
    """The peer is the better of the two formulas alone."""
    logs = read_logs(TrainingConfig(logs=[folder]))
    points = (series.step_times for series in join_series(logs.runs, logs.notes))
    choices = [fit_step_time(*each) for each in points if len(each[0]) >= LEAST_POINTS]
    formula = np.median([min(curve.cv_error for curve in (each.line, each.knee) if curve) for each in choices])
    chosen = np.median([each.best.cv_error for each in choices])
    report(f"Published logs: a held-out error of {chosen:.2%} over {formula:.2%}", chosen / formula, high=0.75)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--logs", type=Path)
    given = parser.parse_args()
    if given.logs:
        published_logs(given.logs)
    if given.runs:
        with tempfile.TemporaryDirectory() as scratch:
            repeated_demos(given.folder or Path(scratch), given.runs, given.effort)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
