"""What the benchmarks of the loader study share: running the workflow, and printing a figure beside its goal."""

import math
import subprocess
import sys
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from feedbench.files import read_json
from feedbench.studies.loaders.runs import hosted, run_stage
from feedbench.studies.loaders.settings import Rounds
from feedbench.studies.loaders.trial import Row, Trial, Turn
from feedbench.workflow.tasks import Task

MISSED: list[str] = []


def report(name: str, value: float, low: float = -math.inf, high: float = math.inf) -> None:
    goal = " and ".join([f"at least {low:g}"] * (low > -math.inf) + [f"at most {high:g}"] * (high < math.inf))
    if not low <= value <= high:
        MISSED.append(name)
    print(f"{name}: {value:.2f} (goal: {goal}){' MISSED' * (name in MISSED)}", flush=True)


def command(folder: Path, *targets: str, **config: Any) -> list[str]:
    """Its results are in `folder`/results/run."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "settings.yaml").write_text(yaml.safe_dump({"name": "run", **config}))
    settings = ["--directory", str(folder), "--configfile", str(folder / "settings.yaml")]
    return [sys.executable, "-m", "feedbench", "run", *targets, *settings]


def run_workflow(folder: Path, *targets: str, **config: Any) -> float:
    """Returns the seconds that it took."""
    started = time.perf_counter()
    done = subprocess.run(command(folder, *targets, **config), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return time.perf_counter() - started


def finished(step: Generator[None, None, Any]) -> Any:
    """The result of a step that yields signs of life."""
    while True:
        try:
            next(step)
        except StopIteration as end:
            return end.value


def confirmed_trial(tasks: list[Task], candidate: Row) -> Trial:
    (confirm,) = (task for task in tasks if task.stage == "confirm_finalists")
    trials = (Trial(**each["trial"]) for each in read_json(confirm.out / "measured.json")["trials"])
    return next(each for each in trials if each.names.items() <= candidate.items())


def fresh_row(trial: Trial, workers: int, batch_size: int) -> Row:
    """One warm turn in a fresh process."""
    rounds = Rounds(Turn(1.5, 2), least=1, precision=0, limit_s=0, seed=0)
    with hosted(
        partial(run_stage, "confirm", [(trial, (workers, batch_size))], ["warm"], rounds, 120), workers
    ) as host:
        (((row,), _),) = host
    return dict(row)
