"""The job that measures one file. It leaves `repeats.json`, with a row for each repeat or failure."""

from pathlib import Path
from typing import Any

from feedbench.files import write_json
from feedbench.measuring import hardware, page_cache
from feedbench.measuring.processes import run_fresh
from feedbench.studies.layouts.choices import DISTRIBUTIONS, applies
from feedbench.studies.layouts.contents import Contents, read_contents
from feedbench.studies.layouts.passes import ALLOCATOR, Trial
from feedbench.studies.layouts.writing import FILE_NAME
from feedbench.workflow.generated import Job

# The filters that PyTables has without plug-ins, by the names that `existing.py` gives them.
_PYTABLES_READS = ("none", "zlib", "gzip", "bzip2", "blosc", "blosc2", "lzo", "szip")


def _cache_states(job: Job, path: Path) -> list[str]:
    """Those asked for, as far as they can be brought about."""
    states = list(job.settings["page_cache"])
    if "warm" in states and path.stat().st_size > hardware.usable_memory_bytes() / 2:
        job.warn(f"{path} is too large for the page cache, so it is read only cold.")
        states = ["cold"]
    if "cold" in states and not page_cache.evict([path]):
        job.warn(
            f"HDF5 files on this {hardware.file_system(path)} file system cannot be evicted from the page cache, so "
            "they are read only warm. Put them, or cache_dir, on a disk."
        )
        return ["warm"]
    if "cold" in states and hardware.file_system(path) in hardware.NETWORK_FILE_SYSTEMS:
        job.warn("The HDF5 files are on a file server, which may still cache them during the cold passes.")
    return states


def _measure(job: Job, path: Path, contents: Contents, patterns: list[str]) -> list[dict[str, Any]]:
    settings, states, status = job.settings, job.settings["page_cache"], contents.status
    rows: list[dict[str, Any]] = []
    if settings["library"] == "pytables" and contents.codec.partition(":")[0] not in _PYTABLES_READS:
        status = f"skipped: PyTables cannot read {contents.codec}"
    elif status == "ok":
        states, reference = _cache_states(job, path), job.optional_input("data") or job.input("file")
        options = {key: settings[key] for key in ("repeats", "seconds", "seed", "chunk_cache")}
        trial = Trial(path, settings["library"], contents, reference, patterns, states, **options)
        timeout_s = 120 + 10 * trial.seconds + path.stat().st_size / 2e7 + contents.count / 1000
        outcome = run_fresh(
            "feedbench.studies.layouts.passes:measure", trial, timeout_s=timeout_s, log=job.log, env=ALLOCATOR
        )
        rows, status = outcome.values, outcome.status
    if status != "ok":
        done = {(row["pattern"], row["page_cache"]) for row in rows if row["repeat"] == settings["repeats"] - 1}
        rows += [
            {"pattern": pattern, "page_cache": state, "status": status}
            for state in states
            for pattern in patterns
            if (pattern, state) not in done
        ]
    return rows


def read_file(job: Job) -> None:
    contents, library, own = read_contents(job.input("file")), job.settings["library"], job.settings["path"]
    path = Path(own) if own else job.input("file") / FILE_NAME
    patterns = [pattern for pattern in job.settings["patterns"] if applies(pattern, contents.layout)]
    if not patterns:
        job.warn(f"{path} is not measured: none of layouts.patterns applies to its layout, {contents.layout}.")
    rows = _measure(job, path, contents, patterns) if patterns else []
    if any(not row["status"].startswith(("ok", "skipped")) for row in rows):
        job.retry_next_run()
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
        "own_file": bool(own),
        "file": str(path),
        **hardware.provenance(job.site.machine, path, DISTRIBUTIONS[library]),
    }
    write_json(job.out / "repeats.json", [{**shared, **row} for row in rows])
