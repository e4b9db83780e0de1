"""Does the training study predict a batch size that it has not seen, and is its demo quick? Run it on an idle machine.

python benchmarks/training.py [prediction] [demo] [quick]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from feedbench.fitting.batch_curves import fit_memory, fit_step_time
from feedbench.measuring.hardware import machine_label
from feedbench.tables.results import read_table

SNAKEFILE = Path(__file__).parents[1] / "Snakefile"
SWEEP, LEFT_OUT = [8, 16, 32, 64, 128], 48

Figures = Iterator[tuple[str, float, float]]


def run(folder: str, target: str, *config: str) -> None:
    command = [sys.executable, "-m", "snakemake", "-s", str(SNAKEFILE), "--cores", "all", target, "--config", *config]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def prediction(folder: str) -> Figures:
    """The peer is the measurement of that batch size, in the same shuffled rounds."""
    profile = "results/demo/tables/training_profile.csv"
    run(folder, profile, f"training={{batch_sizes: {[*SWEEP, LEFT_OUT]}}}")
    quantities = (("time", "step_time_s", fit_step_time, 15), ("memory", "peak_memory_bytes", fit_memory, 10))
    for method, rows in read_table(Path(folder) / profile).groupby("method"):
        for name, column, fit, goal in quantities:
            medians = rows.groupby("batch_size")[column].median()
            seen = medians[SWEEP]
            predicted = fit(seen.index.to_numpy(), seen.to_numpy()).best.predict(LEFT_OUT)[0]
            error = 100 * abs(predicted / medians[LEFT_OUT] - 1)
            yield f"{method}: error in {name} at batch {LEFT_OUT} (%)", error, goal


def demo(effort: str, goal_s: float, folder: str) -> Figures:
    start = time.perf_counter()
    run(folder, "training", f"effort={effort}")
    yield f"the demo's training target, {effort} effort (s)", time.perf_counter() - start, goal_s


def main() -> int:
    parts: dict[str, Callable[[str], Figures]] = {
        "prediction": prediction,
        "demo": partial(demo, "standard", 60),
        "quick": partial(demo, "quick", 30),
    }
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    print(machine_label())
    missed = False
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            for name, figure, goal in parts[part](folder):
                print(f"{name}: {figure:.1f} (goal: at most {goal}){' MISSED' if figure > goal else ''}")
                missed |= figure > goal
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
