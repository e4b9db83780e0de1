"""The timed stage that feeds loaders to as many consumers at once as a node has accelerators."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.errors import UserError
from feedbench.files import read_json
from feedbench.importing import quick_imports
from feedbench.measuring import hardware
from feedbench.measuring.processes import Outcome, Supervised, quick_process
from feedbench.notes import Notes
from feedbench.studies.advice.capacity import Ranked, RankingRow, TrainingJob, capacity_of
from feedbench.studies.advice.demand import demand_of
from feedbench.studies.advice.ladder import Ladder, names_of
from feedbench.studies.advice.ranks import ENDED, Rank
from feedbench.studies.advice.settings import CheckSettings, Node
from feedbench.studies.loaders.runs import MEASURED, hosted
from feedbench.studies.loaders.trial import CANDIDATE, Row, Trial, label
from feedbench.studies.workload.fallback import note_fallback
from feedbench.tables.results import read_table, write_table
from feedbench.terminal import progress

_ALIVE_S = 0.5
TOLERANCE = 0.1
"""A forecast of the utilisation that is further off than this has failed its check."""
_CHECKED = [
    *(*CANDIDATE, "ranks", "workers", "batch_size", "predicted_utilisation", "paired_utilisation"),
    *("measured_utilisation", "drift", "as_forecast", "device", "status", "machine", "cpu", "cores"),
    *("file_system", "versions"),
]


def run_consumer(
    trial: Trial, workers: int, batch_size: int, rank: Rank, demand: float, python_share: float, seconds: float
) -> Iterator[dict[str, object] | None]:
    """What a rank's process runs."""
    with quick_imports():
        from feedbench.studies.advice.consumer import consume
    told_s = 0.0
    for value in consume(trial, workers, batch_size, rank, demand, python_share, seconds):
        # A sign of life after every batch would wake the host, and take that time from the step.
        if value or time.monotonic() - told_s > _ALIVE_S:
            told_s = time.monotonic()
            yield value


def _run_ranks(
    settings: CheckSettings, trial: Trial, workers: int, size: int, ranks: int, demand: float
) -> list[Outcome]:
    own = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    with tempfile.TemporaryDirectory() as meeting, ExitStack() as stack:
        started = []
        for number in range(ranks):
            rank = Rank(
                number, ranks, own[number * len(own) // ranks : (number + 1) * len(own) // ranks], Path(meeting)
            )
            call = partial(run_consumer, trial, workers, size, rank, demand, settings.python_share, settings.seconds)
            process = quick_process(call, timeout_s=settings.timeout_s + 3 * size / demand)
            started.append((rank, stack.enter_context(process)))

        def outcome(rank: Rank, process: Supervised) -> Outcome:
            values = list(process)
            rank.reach(ENDED)
            return Outcome(values, process.status)

        with ThreadPoolExecutor(ranks) as pool:
            return list(pool.map(outcome, *zip(*started, strict=True)))


def _check(settings: CheckSettings, finalist: dict[str, Any], demand: float, machine: str) -> Row:
    trial, size = Trial(**finalist["trial"]), finalist["batch_size"]
    ranks = min(settings.accelerators, hardware.usable_cores())
    workers = max(min(finalist["workers"], 1), finalist["workers"] // ranks)
    outcomes = _run_ranks(settings, trial, workers, size, ranks, demand)
    row = {**trial.names, "ranks": ranks, "workers": workers, "batch_size": size}
    row |= hardware.provenance(machine, Path(trial.data), ("torch",))
    if failures := [outcome.status for outcome in outcomes if outcome.status != "ok"]:
        return row | {"status": failures[0]}
    slowest = min((outcome.values[0] for outcome in outcomes), key=lambda value: value["utilisation"])
    free = statistics.mean(outcome.values[0]["free_samples_per_s"] for outcome in outcomes)
    found = {"measured_utilisation": slowest["utilisation"], "free_samples_per_s": free, "device": slowest["device"]}
    return row | found | {"loader_gpu_bytes": slowest["loader_gpu_bytes"], "status": "ok"}


def _check_all(settings: CheckSettings, finalists: list[dict[str, Any]], demand: float, machine: str) -> Iterator[Row]:
    """What the host runs. It imports torch once for all the ranks."""
    with quick_imports():
        import_module("feedbench.studies.advice.consumer")
    yield from (_check(settings, each, demand, machine) for each in finalists)


def _worth_checking(
    settings: CheckSettings, ranking: pd.DataFrame, rows: pd.DataFrame, job: TrainingJob
) -> list[tuple[str, ...]]:
    """The ladder is that of this machine, so that describing another node measures nothing again."""
    ladder = Ladder(ranking, rows, job, settings.limits, ranking["size"].max(), "feed")
    wanted = (ladder.best(), ladder.fastest if settings.with_fastest else None, ladder.baseline)
    return list(dict.fromkeys(names_of(each) for each in wanted if each and each["stage"] == "confirm"))


def _as_checked(candidate: RankingRow) -> RankingRow:
    """The check runs a loader as it was timed, without any augmentation that was added by calculation."""
    if not (augment_s := candidate.get("augment_s", 0)) > 0:
        return candidate
    rate = candidate["warm_samples_per_s"] * candidate["bare_samples_per_s"] / candidate["samples_per_s"]
    cpu_s = candidate["cpu_s_per_sample"] - augment_s
    gil_share = max(0, candidate["gil_share"] * candidate["cpu_s_per_sample"] - augment_s) / cpu_s
    return {**candidate, "warm_samples_per_s": rate, "cpu_s_per_sample": cpu_s, "gil_share": gil_share, "augment_s": 0}


def checked_rows(rows: list[Row], ranked: Ranked, job: TrainingJob, notes: Notes) -> pd.DataFrame:
    """Sets beside each measured utilisation the forecast, and the forecast from the rate of that same moment."""
    wanted = job.demand.samples_per_s
    for row in rows:
        candidate, name = ranked[names_of(row)], label(*names_of(row))
        capacity = capacity_of(_as_checked(candidate), warm=True)
        row["as_forecast"] = candidate["page_cache"] == "warm" and not candidate.get("augment_s", 0) > 0
        node = (row["cores"], row["ranks"])
        row["predicted_utilisation"] = min(capacity.rate(*node, job.python_s) / wanted, 1.0)
        if (measured := row.get("measured_utilisation")) is None:
            notes.warn(f"The forecast could not be checked for {name}: {row['status'].rstrip('.')}.")
            continue
        row["drift"] = row["free_samples_per_s"] / capacity.rate(*node, 0)
        row["paired_utilisation"] = min(capacity.sped_up(row["drift"]).rate(*node, job.python_s) / wanted, 1.0)
        if abs(measured - row["predicted_utilisation"]) > TOLERANCE:
            drifted = abs(measured - row["paired_utilisation"]) <= TOLERANCE / 2
            why = f" The loader itself then ran at {row['drift']:.0%} of its earlier rate, which explains that."
            notes.warn(
                f"The forecast gives {row['predicted_utilisation']:.0%} utilisation for {name}, but a simulated loop "
                f"measured {measured:.0%}; see tables/forecast_check.csv.{why * drifted}"
            )
    return pd.DataFrame(rows, columns=_CHECKED)


def check_forecast(
    settings: CheckSettings, loaders: Path, confirmed: Sequence[Path], training: Path | None, out: Path, machine: str
) -> Notes:
    ranking, rows = (read_table(loaders / f"{name}.csv") for name in ("ranking", "loaders"))
    job = TrainingJob(demand_of(settings, training), Node(settings.accelerators, None, settings.python_share))
    trials = {names_of(each["trial"]): each for folder in confirmed for each in read_json(folder / MEASURED)["trials"]}
    wanted = [trials[names] for names in _worth_checking(settings, ranking, rows, job)]
    checked: list[Row] = []
    if wanted:
        call = partial(_check_all, settings, wanted, job.demand.samples_per_s, machine)
        with hosted(call, max(each["workers"] for each in wanted)) as host:
            checked = list(progress(host, "check", len(wanted)))
        if host.status != "ok":
            raise UserError(f"the check of the forecast {host.status}; run again.")
    notes = Notes(failed=any(row["status"] != "ok" for row in checked))
    ranked = {names_of(each): each for each in ranking.to_dict("records")}
    write_table(checked_rows(checked, ranked, job, notes), out / "forecast_check.csv")
    if devices := {row["device"] for row in checked if "device" in row}:
        note_fallback(notes, "the forecast's check", planned_gpu=settings.gpu, used_gpu="cuda" in devices)
    return notes
