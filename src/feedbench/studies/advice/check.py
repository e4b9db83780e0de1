"""The timed job that feeds each finalist to as many consumers at once as a node has accelerators."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from feedbench.files import read_json, write_json
from feedbench.measuring import hardware
from feedbench.measuring.processes import Outcome, run_fresh
from feedbench.studies.advice.demand import demand_of
from feedbench.studies.loaders.runs import MEASURED
from feedbench.studies.loaders.trial import SOURCE, Row, Trial
from feedbench.workflow.generated import Job


def _check(job: Job, finalist: dict[str, Any], demand: float) -> Row:
    trial, cores = Trial(**finalist["trial"]), hardware.usable_cores()
    ranks = min(job.settings["accelerators"], cores)
    own = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    workers = max(min(finalist["workers"], 1), finalist["workers"] // ranks)
    with tempfile.TemporaryDirectory() as meeting, ThreadPoolExecutor(ranks) as pool:

        def run(number: int) -> Outcome:
            share = own[number * len(own) // ranks : (number + 1) * len(own) // ranks]
            outcome = run_fresh(
                "feedbench.studies.advice.consumer:consume",
                *(trial, workers, finalist["batch_size"], (number, ranks, share, Path(meeting))),
                *(demand, job.settings["python_share"], job.settings["seconds"]),
                timeout_s=job.settings["timeout_s"] + 3 * finalist["batch_size"] / demand,
                log=job.log,
                env={"NUMBA_NUM_THREADS": str(max(workers, 1))},
            )
            # A rank that failed must not keep the others waiting.
            for state in ("started", "finished"):
                Path(meeting, f"{state}-{number}").touch()
            return outcome

        outcomes = list(pool.map(run, range(ranks)))
    row = {**trial.names, "ranks": ranks, "workers": workers, "batch_size": finalist["batch_size"]}
    row |= hardware.provenance(job.site.machine, Path(trial.data), ("torch",))
    if failures := [outcome.status for outcome in outcomes if outcome.status != "ok"]:
        job.retry_next_run()
        return row | {"status": failures[0]}
    slowest = min((outcome.values[0] for outcome in outcomes), key=lambda value: value["utilisation"])
    return row | {"measured_utilisation": slowest["utilisation"], "device": slowest["device"], "status": "ok"}


def check_forecast(job: Job) -> None:
    demand, finalists = demand_of(job).samples_per_s, []
    for folder in job.spawned_inputs("finalists", "confirmed"):
        confirmed = read_json(folder / MEASURED)
        for each in confirmed["trials"]:
            rows = [row for row in confirmed["rows"] if Trial(**each["trial"]).names.items() <= row.items()]
            if all(row["status"] == "ok" for row in rows):
                finalists.append((sum(row["samples_per_s"] for row in rows), each))
    ordered = [each for _, each in sorted(finalists, key=lambda pair: -pair[0])]
    if job.settings["fastest_only"]:
        ordered = [each for each in ordered if each is ordered[0] or each["trial"]["store"] == SOURCE]
    write_json(job.out / "check.json", [_check(job, each, demand) for each in job.progress(ordered, "check")])
