"""The timed stage that feeds each finalist to as many consumers at once as a node has accelerators."""

import os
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
from feedbench.studies.advice.demand import demand_of
from feedbench.studies.advice.ranks import Rank
from feedbench.studies.advice.settings import CheckSettings
from feedbench.studies.loaders.runs import MEASURED
from feedbench.studies.loaders.trial import SOURCE, Row, Trial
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
            # A rank that failed must not keep the others waiting.
            for state in ("started", "finished"):
                Path(meeting, f"{state}-{number}").touch()
            return outcome

        outcomes = list(pool.map(run, range(ranks)))
    row = {**trial.names, "ranks": ranks, "workers": workers, "batch_size": size}
    row |= hardware.provenance(machine, Path(trial.data), ("torch",))
    if failures := [outcome.status for outcome in outcomes if outcome.status != "ok"]:
        return row | {"status": failures[0]}
    slowest = min((outcome.values[0] for outcome in outcomes), key=lambda value: value["utilisation"])
    return row | {"measured_utilisation": slowest["utilisation"], "device": slowest["device"], "status": "ok"}


def check_forecast(
    settings: CheckSettings, confirmed: Sequence[Path], training: Path | None, out: Path, machine: str
) -> Notes:
    demand, finalists = demand_of(settings, training).samples_per_s, []
    for folder in confirmed:
        measured = read_json(folder / MEASURED)
        for each in measured["trials"]:
            rows = [row for row in measured["rows"] if Trial(**each["trial"]).names.items() <= row.items()]
            if all(row["status"] == "ok" for row in rows):
                finalists.append((sum(row["samples_per_s"] for row in rows), each))
    ordered = [each for _, each in sorted(finalists, key=lambda pair: -pair[0])]
    if settings.fastest_only:
        ordered = [each for each in ordered if each is ordered[0] or each["trial"]["store"] == SOURCE]
    checked = [_check(settings, each, demand, machine) for each in progress(ordered, "check")]
    write_json(out / "check.json", checked)
    return Notes(failed=any(row["status"] != "ok" for row in checked))
