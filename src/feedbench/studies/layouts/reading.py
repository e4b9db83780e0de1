"""Measures one file. It leaves `repeats.json`, with a row for each repeat or failure."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.files import write_json
from feedbench.measuring import hardware, page_cache
from feedbench.measuring.processes import run_fresh
from feedbench.notes import Notes
from feedbench.studies.layouts.choices import DISTRIBUTIONS, applies
from feedbench.studies.layouts.contents import Contents, read_contents
from feedbench.studies.layouts.passes import ALLOCATOR, Trial, measure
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


def _measure(
    settings: ReadSettings, path: Path, contents: Contents, reference: Path, patterns: Sequence[str], notes: Notes
) -> list[dict[str, Any]]:
    states, status = settings.page_cache, contents.status
    rows: list[dict[str, Any]] = []
    if settings.library == "pytables" and contents.codec.partition(":")[0] not in _PYTABLES_READS:
        status = f"skipped: PyTables cannot read {contents.codec}"
    elif status == "ok":
        states = _cache_states(states, path, notes)
        trial = Trial(
            path,
            settings.library,
            contents,
            reference,
            patterns,
            states,
            repeats=settings.repeats,
            seconds=settings.seconds,
            seed=settings.seed,
            chunk_cache=settings.chunk_cache,
        )
        timeout_s = 120 + 10 * trial.seconds + path.stat().st_size / 2e7 + contents.count / 1000
        outcome = run_fresh(partial(measure, trial), timeout_s=timeout_s, env=ALLOCATOR)
        rows, status = outcome.values, outcome.status
    if status != "ok":
        done = {(row["pattern"], row["page_cache"]) for row in rows if row["repeat"] == settings.repeats - 1}
        rows += [
            {"pattern": pattern, "page_cache": state, "status": status}
            for state in states
            for pattern in patterns
            if (pattern, state) not in done
        ]
    return rows


def read_layout(settings: ReadSettings, file: Path, data: Path | None, out: Path, machine: str) -> Notes:
    """`file` is the folder of the stage that wrote or inspected the file, and `data` that of the samples written."""
    contents, library, notes = read_contents(file), settings.library, Notes()
    path = settings.path or file / FILE_NAME
    patterns = [pattern for pattern in settings.patterns if applies(pattern, contents.layout)]
    if not patterns:
        notes.warn(f"{path} is not measured: none of layouts.patterns applies to its layout, {contents.layout}.")
    rows = _measure(settings, path, contents, data or file, patterns, notes) if patterns else []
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
    write_json(out / "repeats.json", [{**shared, **row} for row in rows])
    return notes
