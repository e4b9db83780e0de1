"""The timed stages. They only start and watch fresh processes, so they import nothing heavy themselves.

Each writes `measured.json`: its `trials`, its `rows` and its `profiles`.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.files import read_json, write_json
from feedbench.importing import quick_imports
from feedbench.measuring import hardware
from feedbench.measuring.processes import FreshProcess
from feedbench.measuring.usage import MEMORY_KIND
from feedbench.notes import Notes
from feedbench.studies.loaders.settings import ConfirmSettings, MeasureSettings
from feedbench.studies.loaders.trial import SOURCE, Row, Sweep, Trial, best_setting, label, next_setting
from feedbench.terminal import progress

MEASURED = "measured.json"
_CONFIRM_LENGTH = 3


def _source_path(trial: Trial) -> Path:
    data = Path(trial.data)
    return Path(read_json(data / "sample.json")["source"]["path"]) if trial.store == SOURCE else data


def measure_afresh(trial: Trial, sweep: Sweep, earlier: Sequence[Row]) -> Iterator[tuple[str, Any] | None]:
    """What a candidate's fresh process runs."""
    with quick_imports():
        from feedbench.studies.loaders.measurement import measure
    yield from measure(trial, sweep, earlier)


def _run(
    trial: Trial, sweep: Sweep, libraries: list[str], timeout_s: float, machine: str, notes: Notes
) -> tuple[list[Row], Row]:
    """The rows and the profile. After a setting fails, a new process goes on with the next."""
    rows, facts, profile = list[Row](), Row(), Row()
    while setting := next_setting(sweep, rows):
        with FreshProcess(
            partial(measure_afresh, trial, sweep, rows),
            timeout_s=timeout_s,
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
            notes.failed = True
        if not measured:
            break
    shared = {**facts, "memory_kind": MEMORY_KIND, "mount": hardware.mount_point(_source_path(trial))}
    shared |= hardware.provenance(machine, _source_path(trial), libraries)
    repeats: dict[Any, int] = {}
    for row in rows:
        key = (row["workers"], row["batch_size"], row.get("page_cache"))
        repeats[key] = repeats.get(key, -1) + 1
        row.update(trial.names, repeat=repeats[key], **shared)
    return rows, profile


def measure_loader(settings: MeasureSettings, data: Path, references: Sequence[Path], out: Path, machine: str) -> Notes:
    """Screens or tunes one candidate, as the sweep says. `data` is its pack or, for the baseline, the sample."""
    notes, baseline, libraries = Notes(), settings.candidate.store == SOURCE, settings.libraries
    folder = data if baseline else data / "store"
    trial = Trial(**asdict(settings.candidate), data=str(folder), references=[str(each) for each in references])
    status = "ok" if baseline else read_json(data / "pack.json")["status"]
    if status == "ok":
        rows, profile = _run(trial, settings.sweep, libraries, settings.timeout_s, machine, notes)
    else:
        rows, profile = [{**trial.names, "status": status}], {}
    rows = [{"stage": settings.stage, **row} for row in rows]
    trials = [{"trial": asdict(trial), "libraries": libraries}]
    write_json(out / MEASURED, {"trials": trials, "rows": rows, "profiles": [trial.names | profile] * bool(profile)})
    return notes


def confirm_finalists(settings: ConfirmSettings, tuned: Sequence[Path], out: Path, machine: str) -> Notes:
    """Runs every finalist at its best setting once per round, in a shuffled order and a fresh process."""
    notes, entrants = Notes(), []
    for folder, cache in zip(tuned, settings.page_cache, strict=True):
        tuning = read_json(folder / MEASURED)
        wanted = [row for row in tuning["rows"] if row.get("page_cache") == cache] or tuning["rows"]
        if best := best_setting(wanted):
            sweep = Sweep([best[0]], [best[1]], [cache], 1, settings.seconds, settings.whole_epochs)
            longer = replace(sweep, seconds=_CONFIRM_LENGTH * sweep.seconds, prefetches=settings.prefetches)
            entrants.append((Trial(**tuning["trials"][0]["trial"]), longer, tuning["trials"][0]["libraries"]))
    chance = random.Random(settings.seed)
    turns = [(number, each) for number in range(settings.rounds) for each in chance.sample(entrants, len(entrants))]
    rows, failed = list[Row](), set[str]()
    for number, (trial, sweep, libraries) in progress(turns, "confirm"):
        if label(**trial.names) not in failed:
            made = _run(trial, sweep, libraries, settings.timeout_s, machine, notes)[0]
            rows += [{"stage": "confirm", **row, "repeat": number} for row in made]
            failed |= {label(**trial.names) for row in made if row["status"] != "ok"}
    trials = [
        {"trial": asdict(trial), "workers": sweep.workers[0], "batch_size": sweep.batch_sizes[0]}
        for trial, sweep, _ in entrants
    ]
    write_json(out / MEASURED, {"trials": trials, "rows": rows, "profiles": []})
    return notes
