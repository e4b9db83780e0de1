"""Measures files side by side. Each leaves `repeats.json`, with a row for each repeat or failure."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.files import write_json
from feedbench.measuring import hardware, page_cache
from feedbench.measuring.processes import FreshProcess
from feedbench.notes import Notes
from feedbench.studies.layouts.choices import DISTRIBUTIONS, applies
from feedbench.studies.layouts.contents import read_contents
from feedbench.studies.layouts.passes import ALLOCATOR, Trial
from feedbench.studies.layouts.rounds import Repeats, read_in_turns
from feedbench.studies.layouts.settings import ReadSettings
from feedbench.studies.layouts.writing import FILE_NAME

# The filters that PyTables has without plug-ins, by the names that `existing.py` gives them.
_PYTABLES_READS = ("none", "zlib", "gzip", "bzip2", "blosc", "blosc2", "lzo", "szip")


def _cache_states(states: Sequence[str], path: Path, notes: Notes) -> Sequence[str]:
    """Those asked for, as far as they can be brought about."""
    if "warm" in states and path.stat().st_size > hardware.usable_memory_bytes() / 2:
        notes.warn(f"{path} is too large for the page cache, so it is read only cold.")
        states = ["cold"]
    if "cold" in states and not page_cache.evict([path]):
        notes.warn(
            f"HDF5 files on this {hardware.file_system(path)} file system cannot be evicted from the page cache, so "
            "they are read only warm. Put them, or cache_dir, on a disk."
        )
        return ["warm"]
    if "cold" in states and hardware.file_system(path) in hardware.NETWORK_FILE_SYSTEMS:
        notes.warn("The HDF5 files are on a file server, which may still cache them during the cold passes.")
    return states


@dataclass(frozen=True)
class PlannedReading:
    settings: ReadSettings
    file: Path
    """The folder of the stage that wrote or inspected the file."""
    data: Path | None
    """That of the samples that were written."""
    result: Callable[[], AbstractContextManager[tuple[Path, Notes]]]
    """Gives the folder and the notes that are cached for it."""

    def trial(self) -> Trial:
        given, contents = self.settings, read_contents(self.file)
        patterns = [pattern for pattern in given.patterns if applies(pattern, contents.layout)]
        path, reference = given.path or self.file / FILE_NAME, self.data or self.file
        return Trial(path, given.library, contents, reference, patterns, given.seconds, given.seed, given.chunk_cache)


def _obstacle(trial: Trial) -> str:
    """Why the file cannot be read, or `ok`."""
    if trial.library == "pytables" and trial.contents.codec.partition(":")[0] not in _PYTABLES_READS:
        return f"skipped: PyTables cannot read {trial.contents.codec}"
    return trial.contents.status


def _keep(reading: PlannedReading, rows: list[dict[str, Any]], status: str, notes: Notes, machine: str) -> None:
    settings, trial = reading.settings, reading.trial()
    contents, library, path = trial.contents, trial.library, trial.path
    if status != "ok":
        done = {(row["pattern"], row["page_cache"]) for row in rows if row["repeat"] == settings.repeats - 1}
        rows = rows + [
            {"pattern": pattern, "page_cache": state, "status": status}
            for state in settings.page_cache
            for pattern in trial.patterns
            if (pattern, state) not in done
        ]
    if not trial.patterns:
        notes.warn(f"{path} is not measured: none of layouts.patterns applies to its layout, {contents.layout}.")
    notes.failed = any(not row["status"].startswith(("ok", "skipped")) for row in rows)
    shared = {
        "library": library,
        "layout": contents.layout,
        "codec": contents.codec,
        "level": contents.level,
        "chunk_rows": str(contents.chunk_rows),
        "chunk_shape": " × ".join(map(str, contents.chunks or [])) or "contiguous",
        "data": contents.description,
        "file_samples": contents.count,
        "data_share": contents.share,
        "data_bytes": contents.count * contents.sample_bytes,
        "file_bytes": contents.file_bytes,
        "write_s": contents.write_s,
        "own_file": settings.path is not None,
        "file": str(path),
        **hardware.provenance(machine, path, DISTRIBUTIONS[library]),
    }
    with reading.result() as (out, kept):
        kept.add(notes)
        write_json(out / "repeats.json", [{**shared, **row} for row in rows])


def read_layouts(readings: Sequence[PlannedReading], machine: str) -> None:
    waiting: dict[int, tuple[PlannedReading, Notes]] = {}
    trials, states = list[Trial](), list[Sequence[str]]()
    for reading in readings:
        trial, notes = reading.trial(), Notes()
        if _obstacle(trial) != "ok" or not trial.patterns:
            _keep(reading, [], _obstacle(trial), notes, machine)
            continue
        waiting[len(trials)] = reading, notes
        trials.append(trial)
        states.append(_cache_states(reading.settings.page_cache, trial.path, notes))
    if not trials:
        return
    given = readings[0].settings
    call = partial(read_in_turns, trials, states, Repeats(given.repeats, given.most_repeats, given.seconds))
    # It watches the time limits of the readers that it forks.
    with FreshProcess(call, timeout_s=math.inf, env=ALLOCATOR) as host:
        for place, rows, status in host:
            reading, notes = waiting.pop(place)
            _keep(reading, rows, status, notes, machine)
    for reading, notes in waiting.values():
        _keep(reading, [], host.status, notes, machine)
