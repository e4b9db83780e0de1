"""What the benchmarks of the loader study share: running the workflow, and printing a figure beside its goal."""

import math
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import yaml

from feedbench.files import read_json
from feedbench.studies.loaders.runs import hosted, run_stage
from feedbench.studies.loaders.settings import Rounds
from feedbench.studies.loaders.trial import Row, Setting, Trial, Turn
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


def tree_memory_bytes(pid: int | None = None) -> int:
    """The proportional set size of a process and its descendants, so that shared pages count once."""
    process, total = psutil.Process(pid), 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total


def stored_trial(images: Path, folder: Path, store: str, encoding: str, engine: str) -> Trial:
    """Converts a sample, unless `folder` already holds it."""
    pattern = f"results/cache/pack_store/{store}-{encoding}-*/out/store"
    if not any(folder.glob(pattern)):
        loaders = {"stores": [store], "encodings": [encoding], "sample": 256}
        run_workflow(folder, "results/run/tables/stores.csv", images=str(images.absolute()), loaders=loaders)
    options: Any = {"pipeline": "train", "size": 224, "interpolation": "auto", "transform": None, "seed": 0}
    return Trial(store, encoding, engine, options, {}, str(next(folder.absolute().glob(pattern))), [])


def call_by_name(module: str, name: str, *arguments: Any) -> Any:
    """For a fresh process, so that only it imports the module."""
    return getattr(import_module(module), name)(*arguments)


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


def in_turns(candidates: list[tuple[Trial, Setting]], turn: Turn, rounds: int) -> list[Row]:
    """The warm rows of the first candidate, then of the second, and so on."""
    call = partial(
        run_stage, "confirm", candidates, ["warm"], Rounds(turn, rounds, precision=0, limit_s=0, seed=0), 120
    )
    with hosted(call, max(workers for _, (workers, _) in candidates)) as host:
        ((rows, _),) = host
    return list(rows)


def fresh_row(trial: Trial, workers: int, batch_size: int) -> Row:
    return in_turns([(trial, (workers, batch_size))], Turn(1.5, prefetches=2), rounds=1)[0]
