"""Whether the advice comes true: python benchmarks/advice.py IMAGES DIR

It sets `open_loader` in a script of its own beside the recommended rate, and the forecast beside a consumer. DIR may
be that of search.py, whose measurements are then used again.
"""

import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

from goals import MISSED, confirmed_trial, fresh_row, report, run_workflow

from feedbench.files import read_json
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


def main() -> int:
    images, folder = (Path(argument).absolute() for argument in sys.argv[1:3])
    view = folder / "results/run"
    targets = "advice", "export", "results/run/tables/ranking.csv"
    run_workflow(folder, *targets, images=str(images), advice={"goal": "fastest"})
    answer, settings = read_json(view / "recommendation.json"), (view / "export/loader.json").read_bytes()
    row: Any
    for row in read_table(view / "tables/forecast_check.csv").itertuples():
        name = label(row.store, row.encoding, row.engine)
        for kind in ("predicted", "paired"):
            points = 100 * (row.measured_utilisation - getattr(row, f"{kind}_utilisation"))
            report(f"In the workflow, measured minus {kind} utilisation in points, {name}", points, -5, 5)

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
