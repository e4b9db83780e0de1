"""The timed jobs. They only start and watch fresh processes, so they import nothing heavy themselves.

Each writes `measured.json`: its `trials`, its `rows` and its `profiles`.
"""

import random
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from feedbench.files import read_json, write_json
from feedbench.measuring import hardware
from feedbench.measuring.processes import FreshProcess
from feedbench.measuring.usage import MEMORY_KIND
from feedbench.studies.loaders.trial import SOURCE, Row, Sweep, Trial, best_setting, label, next_setting
from feedbench.workflow.generated import Job

MEASURED = "measured.json"
_CONFIRM_LENGTH = 3


def _source_path(trial: Trial) -> Path:
    data = Path(trial.data)
    return Path(read_json(data / "sample.json")["source"]["path"]) if trial.store == SOURCE else data


def _run(job: Job, trial: Trial, sweep: Sweep, libraries: list[str]) -> tuple[list[Row], Row]:
    """The rows and the profile. After a setting fails, a new process goes on with the next."""
    rows, facts, profile = list[Row](), Row(), Row()
    while setting := next_setting(sweep, rows):
        with FreshProcess(
            "feedbench.studies.loaders.measurement:measure",
            trial,
            sweep,
            rows,
            timeout_s=job.settings["timeout_s"],
            log=job.log,
            env={"NUMBA_NUM_THREADS": str(max(1, *sweep.workers))},
        ) as process:
            for kind, value in process:
                if kind == "setting":
                    setting = value
                elif kind == "row":
                    rows.append(value)
                else:
                    (facts if kind == "facts" else profile).update(value)
        if process.status == "ok":
            break
        measured = any(row["status"] == "ok" for row in rows)
        rows.append({"workers": setting[0], "batch_size": setting[1], "status": process.status})
        if not process.status.startswith("unsupported"):
            job.retry_next_run()
        if not measured:
            break
    shared = {**facts, "memory_kind": MEMORY_KIND, "mount": hardware.mount_point(_source_path(trial))}
    shared |= hardware.provenance(job.site.machine, _source_path(trial), libraries)
    repeats: dict[Any, int] = {}
    for row in rows:
        key = (row["workers"], row["batch_size"], row.get("page_cache"))
        repeats[key] = repeats.get(key, -1) + 1
        row.update(trial.names, repeat=repeats[key], **shared)
    return rows, profile


def measure_candidate(job: Job) -> None:
    """Screens or tunes one candidate."""
    settings, sweep = job.settings, Sweep(**job.settings["sweep"])
    baseline = settings["candidate"]["store"] == SOURCE
    data = job.input("sample") if baseline else job.input("pack") / "store"
    trial = Trial(**settings["candidate"], data=str(data), references=[str(each) for each in job.inputs("references")])
    status = "ok" if baseline else read_json(job.input("pack") / "pack.json")["status"]
    rows, profile = _run(job, trial, sweep, settings["libraries"]) if status == "ok" else ([], {})
    rows = [{"stage": settings["stage"], **row} for row in rows or [{**trial.names, "status": status}]]
    trials = [{"trial": asdict(trial), "libraries": settings["libraries"]}]
    write_json(
        job.out / MEASURED, {"trials": trials, "rows": rows, "profiles": [trial.names | profile] * bool(profile)}
    )


def confirm_finalists(job: Job) -> None:
    """Runs every finalist at its best setting once per round, in a shuffled order and a fresh process."""
    settings, entrants = job.settings, []
    for folder, cache in zip(job.inputs("tuned"), settings["page_cache"], strict=True):
        tuned = read_json(folder / MEASURED)
        wanted = [row for row in tuned["rows"] if row.get("page_cache") == cache] or tuned["rows"]
        if best := best_setting(wanted):
            sweep = Sweep([best[0]], [best[1]], [cache], 1, settings["seconds"], settings["whole_epochs"])
            longer = replace(sweep, seconds=_CONFIRM_LENGTH * sweep.seconds, prefetches=settings["prefetches"])
            entrants.append((Trial(**tuned["trials"][0]["trial"]), longer, tuned["trials"][0]["libraries"]))
    chance = random.Random(settings["seed"])
    turns = [(number, each) for number in range(settings["rounds"]) for each in chance.sample(entrants, len(entrants))]
    rows, failed = list[Row](), set[str]()
    for number, (trial, sweep, libraries) in job.progress(turns, "confirm"):
        if label(**trial.names) not in failed:
            made = _run(job, trial, sweep, libraries)[0]
            rows += [{"stage": "confirm", **row, "repeat": number} for row in made]
            failed |= {label(**trial.names) for row in made if row["status"] != "ok"}
    trials = [
        {"trial": asdict(trial), "workers": sweep.workers[0], "batch_size": sweep.batch_sizes[0]}
        for trial, sweep, _ in entrants
    ]
    write_json(job.out / MEASURED, {"trials": trials, "rows": rows, "profiles": []})
