"""The timed stages' jobs. They only start and watch a process, so they import nothing heavy themselves.

Each candidate, and the confirming as a whole, leaves `measured.json`: its `trials`, its `rows` and its `profiles`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from feedbench.files import read_json, write_json
from feedbench.importing import quick_imports
from feedbench.measuring import hardware
from feedbench.measuring.processes import Call, FreshProcess
from feedbench.measuring.usage import MEMORY_KIND
from feedbench.notes import Notes
from feedbench.preparing.encoding.settings import CORRECTED
from feedbench.studies.loaders.decisions import TIE_WIDTH, best_setting, by_setting
from feedbench.studies.loaders.settings import ConfirmSettings, MeasureSettings
from feedbench.studies.loaders.trial import IN_PLACE, OWN_FILES, SOURCE, Row, Setting, Sweep, Trial

MEASURED = "measured.json"


@dataclass(frozen=True)
class CandidateTask:
    settings: MeasureSettings
    data: Path
    """Its pack or, for `OWN_FILES`, the sample."""
    references: Sequence[Path]
    result: Callable[[], AbstractContextManager[tuple[Path, Notes]]]
    """Gives the folder and the notes that are cached for it."""
    recipe: Path | None = None

    @property
    def trial(self) -> Trial:
        candidate = self.settings.entry.candidate
        folder = self.data if candidate.store in OWN_FILES else self.data / "store"
        references = [str(each / CORRECTED if candidate.store == IN_PLACE else each) for each in self.references]
        return Trial(
            **asdict(candidate),
            data=str(folder),
            references=references,
            recipe=str(self.recipe) if self.recipe else None,
        )

    @property
    def status(self) -> str:
        """Whether there is anything to read."""
        return "ok" if self.trial.store in OWN_FILES else str(read_json(self.data / "pack.json")["status"])

    @property
    def job(self) -> tuple[Trial, Sweep]:
        return self.trial, self.settings.sweep


def hosted(call: Call, workers: int) -> FreshProcess:
    """A process from which loaders of up to so many workers can be forked. It must watch their time limits itself."""
    return FreshProcess(call, timeout_s=math.inf, env={"NUMBA_NUM_THREADS": str(max(workers, 1))})


def run_stage(name: str, *arguments: Any) -> Iterator[Any]:
    """What the host runs: a function of stages.py."""
    with quick_imports():
        stages = import_module("feedbench.studies.loaders.stages")
    yield from getattr(stages, name)(*arguments)


def _provenance(trial: Trial, libraries: list[str], machine: str) -> Row:
    data = Path(trial.data)
    path = Path(read_json(data / "sample.json")["source"]["path"]) if trial.store in OWN_FILES else data
    mount = hardware.mount_point(path)
    return {"memory_kind": MEMORY_KIND, "mount": mount, **hardware.provenance(machine, path, libraries)}


def _failed(rows: Sequence[Row]) -> bool:
    return any(not row["status"].startswith(("ok", "unsupported")) for row in rows)


def _keep(task: CandidateTask, stage: str, rows: list[Row], profile: Row, machine: str) -> None:
    trial, libraries = task.trial, task.settings.entry.libraries
    shared = {"stage": stage, **trial.names, **_provenance(trial, libraries, machine)}
    with task.result() as (out, notes):
        notes.failed = _failed(rows)
        measured = {
            "trials": [{"trial": asdict(trial), "libraries": libraries}],
            "rows": [row | shared for row in rows],
            "profiles": [trial.names | profile] * bool(profile),
        }
        write_json(out / MEASURED, measured)


def _measure(stage: str, tasks: Sequence[CandidateTask], machine: str, *more: Any) -> None:
    for task in tasks:
        if task.status != "ok":
            _keep(task, stage, [{"status": task.status}], {}, machine)
    waiting = dict(enumerate(each for each in tasks if each.status == "ok"))
    if not waiting:
        return
    jobs, timeout_s = [each.job for each in waiting.values()], waiting[0].settings.timeout_s
    workers = max(workers for _, sweep in jobs for workers, _ in sweep.settings)
    with hosted(partial(run_stage, stage, jobs, *more, timeout_s), workers) as host:
        for place, rows, profile in host:
            _keep(waiting.pop(place), stage, rows, profile, machine)
    for task in waiting.values():
        _keep(task, stage, [{"status": host.status}], {}, machine)


def screen_loaders(waiting: Sequence[CandidateTask], everyone: Sequence[CandidateTask], machine: str) -> None:
    baseline = next((each.job for each in everyone if each.trial.store == SOURCE), None)
    _measure("screen", waiting, machine, baseline)


def tune_loaders(waiting: Sequence[CandidateTask], machine: str) -> None:
    _measure("tune", waiting, machine)


def confirm_finalists(settings: ConfirmSettings, tuned: Sequence[Path], out: Path, machine: str) -> Notes:
    """Times the finalists side by side, each at its best setting."""
    caches = {(each.store, each.encoding, each.engine): each.page_cache for each in settings.finalists}
    finalists, shared = list[tuple[Trial, Setting]](), {}
    for tuning in (read_json(folder / MEASURED) for folder in tuned):
        trial, rows = Trial(**tuning["trials"][0]["trial"]), tuning["rows"]
        if (names := tuple(trial.names.values())) in caches:
            turns = by_setting(row for row in rows if row.get("page_cache") == caches[names]) or by_setting(rows)
            if turns:
                finalists.append((trial, best_setting(turns, rows[0]["cores"])))
                shared[names] = {"stage": "confirm", **_provenance(trial, tuning["trials"][0]["libraries"], machine)}
    rows, widest, notes = list[Row](), 0.0, Notes()
    if finalists:
        call = partial(run_stage, "confirm", finalists, set(caches.values()), settings.rounds, settings.timeout_s)
        with hosted(call, max(workers for _, (workers, _) in finalists)) as host:
            lost = [trial.names for trial, _ in finalists]
            rows, widest = next(iter(host), None) or ([names | {"status": host.status} for names in lost], 0.0)
    notes.failed = _failed(rows)
    if widest:
        limit_s, precision = settings.rounds.limit_s, settings.rounds.precision
        notes.warn(
            f"Confirming the finalists reached its limit of {limit_s:g} s before every speed-up was known within "
            f"±{precision:.0%} and every tie within ±{TIE_WIDTH * precision:.0%}. A higher effort, or loaders.rounds, "
            "allows more time."
        )
    trials = [{"trial": asdict(trial), "workers": workers, "batch_size": size} for trial, (workers, size) in finalists]
    rows = [row | shared[row["store"], row["encoding"], row["engine"]] for row in rows]
    write_json(out / MEASURED, {"trials": trials, "rows": rows, "profiles": []})
    return notes
