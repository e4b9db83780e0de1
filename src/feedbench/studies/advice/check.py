"""The timed stage that feeds loaders to as many consumers at once as a node has accelerators."""

import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.files import read_json, write_json
from feedbench.importing import quick_imports
from feedbench.measuring import hardware
from feedbench.measuring.processes import Outcome, run_fresh
from feedbench.notes import Notes
from feedbench.studies.advice.demand import Demand, demand_of
from feedbench.studies.advice.ladder import Ladder, names_of
from feedbench.studies.advice.ranks import ENDED, Rank
from feedbench.studies.advice.settings import CheckSettings, Node
from feedbench.studies.advice.supply import Job
from feedbench.studies.loaders.runs import MEASURED
from feedbench.studies.loaders.trial import Row, Trial
from feedbench.studies.workload.fallback import note_fallback
from feedbench.tables.results import read_table
from feedbench.terminal import progress


def consume_afresh(
    trial: Trial, workers: int, batch_size: int, rank: Rank, demand: float, python_share: float, seconds: float
) -> Iterator[dict[str, object] | None]:
    """What a rank's fresh process runs."""
    with quick_imports():
        from feedbench.studies.advice.consumer import consume
    yield from consume(trial, workers, batch_size, rank, demand, python_share, seconds)


def _check(settings: CheckSettings, finalist: dict[str, Any], demand: float, machine: str) -> Row:
    trial, size, cores = Trial(**finalist["trial"]), finalist["batch_size"], hardware.usable_cores()
    ranks = min(settings.accelerators, cores)
    own = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    workers = max(min(finalist["workers"], 1), finalist["workers"] // ranks)
    with tempfile.TemporaryDirectory() as meeting, ThreadPoolExecutor(ranks) as pool:

        def run(number: int) -> Outcome:
            share = own[number * len(own) // ranks : (number + 1) * len(own) // ranks]
            rank = Rank(number, ranks, share, Path(meeting))
            outcome = run_fresh(
                partial(consume_afresh, trial, workers, size, rank, demand, settings.python_share, settings.seconds),
                timeout_s=settings.timeout_s + 3 * size / demand,
                env={"NUMBA_NUM_THREADS": str(max(workers, 1))},
            )
            rank.reach(ENDED)
            return outcome

        outcomes = list(pool.map(run, range(ranks)))
    row = {**trial.names, "ranks": ranks, "workers": workers, "batch_size": size}
    row |= hardware.provenance(machine, Path(trial.data), ("torch",))
    if failures := [outcome.status for outcome in outcomes if outcome.status != "ok"]:
        return row | {"status": failures[0]}
    slowest = min((outcome.values[0] for outcome in outcomes), key=lambda value: value["utilisation"])
    free = statistics.mean(outcome.values[0]["free_samples_per_s"] for outcome in outcomes)
    found = {"measured_utilisation": slowest["utilisation"], "free_samples_per_s": free, "device": slowest["device"]}
    return row | found | {"loader_gpu_bytes": slowest["loader_gpu_bytes"], "status": "ok"}


def _worth_checking(settings: CheckSettings, loaders: Path, demand: Demand) -> list[tuple[str, ...]]:
    """The ladder is that of this machine, so that describing another node measures nothing again."""
    ranking, rows = (read_table(loaders / f"{name}.csv") for name in ("ranking", "loaders"))
    job = Job(demand, Node(settings.accelerators, None, settings.python_share))
    ladder = Ladder(ranking, rows, job, settings.limits, settings.size, "feed")
    wanted = (ladder.best_converted(), ladder.fastest if settings.with_fastest else None, ladder.baseline)
    return list(dict.fromkeys(names_of(each) for each in wanted if each and each["stage"] == "confirm"))


def check_forecast(
    settings: CheckSettings, loaders: Path, confirmed: Sequence[Path], training: Path | None, out: Path, machine: str
) -> Notes:
    demand = demand_of(settings, training)
    trials = {names_of(each["trial"]): each for folder in confirmed for each in read_json(folder / MEASURED)["trials"]}
    wanted = progress(_worth_checking(settings, loaders, demand), "check")
    checked = [_check(settings, trials[names], demand.samples_per_s, machine) for names in wanted]
    write_json(out / "check.json", checked)
    notes = Notes(failed=any(row["status"] != "ok" for row in checked))
    if devices := {row["device"] for row in checked if "device" in row}:
        note_fallback(notes, "the forecast's check", planned_gpu=settings.gpu, used_gpu="cuda" in devices)
    return notes
