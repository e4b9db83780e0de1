"""Whether the advice comes true: python benchmarks/advice.py IMAGES DIR

It sets `open_loader` in a script of its own beside the recommended rate, and the forecast beside a consumer. DIR may
be that of search.py, whose measurements are then used again.
"""

import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

from goals import MISSED, confirmed_trial, fresh_row, report, run_workflow

from feedbench.files import read_json
from feedbench.measuring.hardware import usable_cores
from feedbench.measuring.processes import run_fresh
from feedbench.studies.advice.check import consume_afresh
from feedbench.studies.advice.config import AdviceConfig
from feedbench.studies.advice.ranks import Rank
from feedbench.studies.advice.supply import supply_of
from feedbench.studies.loaders.trial import Trial, label
from feedbench.tables.results import read_table
from feedbench.workflow.planner import closure
from feedbench.workflow.tasks import Task

SCRIPT = """
import sys, time, feedbench
loader = feedbench.open_loader(sys.argv[1])
for _ in loader: pass
started, samples = time.perf_counter(), 0
while time.perf_counter() - started < 2:
    samples += sum(len(labels) for _, labels in loader)
print(samples / (time.perf_counter() - started))
"""
# An epoch of a few batches would time its own start, so the export repeats the images up to this count.
EXPORTED = 4000
PAIRS = 7
PYTHON_SHARE = AdviceConfig().python_share


def repeated(images: Path, folder: Path) -> Path:
    files = sorted(file for file in images.glob("*/*") if file.is_file())
    for number in range(EXPORTED):
        file = files[number % len(files)]
        link = folder / file.parent.name / f"{number}-{file.name}"
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)
    return folder


def trial_of(candidate: dict[str, Any]) -> Trial:
    tables = Task(**read_json(Path("results/cache/views/run/tables/ranking.csv.json"))["task"])
    return confirmed_trial(closure([tables]), candidate)


def gap(candidate: dict[str, Any], load: float) -> float:
    """The forecast from a rate, against a consumer that wants about `load` times that rate.

    The machine's speed drifts within seconds, so the rate is the mean of one just before and one just after.
    """
    trial = trial_of(candidate)
    workers, size, gaps = candidate["workers"], candidate["batch_size"], []
    rows, cores = [fresh_row(trial, workers, size)], usable_cores()
    for _ in range(PAIRS):
        demand = load * rows[-1]["samples_per_s"]
        with tempfile.TemporaryDirectory() as meeting:
            consumer = partial(consume_afresh, trial, workers, size, Rank(0, 1, [], Path(meeting)))
            (consumed,) = run_fresh(partial(consumer, demand, PYTHON_SHARE, 1.5), timeout_s=120).values
        rows.append(fresh_row(trial, workers, size))
        supplies = [supply_of(row | trial.names | {"cores": cores}) for row in rows[-2:]]
        rate = mean(supply.rate(cores, 1, PYTHON_SHARE / demand) for supply in supplies)
        gaps.append(100 * (consumed["utilisation"] - min(1, rate / demand)))
    print("  pairs:", ", ".join(f"{each:+.1f}" for each in gaps))
    return float(median(gaps))


def main() -> int:
    images, folder = (Path(argument).absolute() for argument in sys.argv[1:3])
    view = folder / "results/run"
    run_workflow(folder, "advice", "export", images=str(images))
    answer, settings = read_json(view / "recommendation.json"), (view / "export/loader.json").read_bytes()
    row: Any
    for row in read_table(view / "tables/forecast_check.csv").itertuples():
        name = label(row.store, row.encoding, row.engine)
        print(f"In the workflow, {name}: forecast {row.predicted_utilisation:.0%}, got {row.measured_utilisation:.0%}")
    with chdir(folder):
        for role, load in (("baseline", 1.5), ("keeps_pixels", 1.5), ("best_converted", 0.1)):
            state = "starved" if load > 1 else "fed"
            report(f"Measured minus forecast utilisation in points, {role}, {state}", gap(answer[role], load), -5, 5)

    form = {key: answer[key] for key in ("store", "encoding")}
    run_workflow(folder / "longer", "export", images=str(repeated(images, folder / "repeated")), export=form)
    export = folder / "longer/results/run/export"
    (export / "loader.json").write_bytes(settings)
    rates, again = [], []
    with chdir(folder):
        for _ in range(PAIRS):
            rates.append(float(subprocess.check_output([sys.executable, "-c", SCRIPT, export])))
            again.append(fresh_row(trial_of(answer), answer["workers"], answer["batch_size"])["samples_per_s"])
    print(f"Recommended: {answer['samples_per_s']:,.0f} samples/s. open_loader: {median(rates):,.0f}.")
    report("open_loader over the recommended rate", median(rates) / answer["samples_per_s"], 0.85, 1.15)
    paired = median(rate / peer for rate, peer in zip(rates, again, strict=True))
    report("open_loader over that rate measured again beside it", paired, 0.85, 1.15)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
