"""The timed job: runs the sweep in a process of its own, and writes a row for each turn."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pandas as pd

from feedbench.errors import UserError
from feedbench.files import write_json
from feedbench.measuring.hardware import provenance
from feedbench.measuring.processes import FreshProcess, ran_out_of_memory
from feedbench.notes import Notes
from feedbench.studies.training.entry_points import run_sweep
from feedbench.studies.training.settings import ProfileSettings
from feedbench.studies.workload.fallback import note_fallback
from feedbench.tables.results import write_table
from feedbench.terminal import progress

_COLUMNS = ["method", "batch_size", "repeat", "step_time_s", "steps", "peak_memory_bytes", "status"]
# glibc otherwise hands large tensors back to the kernel, or not, by a threshold that moves. Their page faults then
# come and go from one process to the next. CUDA's allocator keeps its blocks too.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def _warn_of_failures(notes: Notes, table: pd.DataFrame, log: Path) -> None:
    failed = table[(table["status"] != "ok") & ~table["out_of_memory"]]
    for status, rows in failed.drop_duplicates("method").groupby("status", sort=False):
        notes.warn(f"Profiling {', '.join(rows['method'])} at batch {rows['batch_size'].min()}: {status} (see {log}).")
        notes.failed = True
    for method, rows in table.groupby("method", sort=False):
        if rows["out_of_memory"].all():
            notes.warn(f"Profiling {method} ran out of memory even at batch {rows['batch_size'].min()}.")
            notes.failed = True


def profile_training(settings: ProfileSettings, *, out: Path, machine: str, threads: int, log: Path) -> Notes:
    """`log` is where warnings send the user for the details."""
    notes, sweep = Notes(), partial(run_sweep, settings)
    # It watches the time limits of the processes that it forks.
    with FreshProcess(sweep, timeout_s=math.inf, threads=threads, env=_KEEP_FREED_MEMORY) as process:
        messages = iter(process)
        opening = next(messages, None)
        total = len(settings.methods) * settings.sizes * settings.most_repeats
        rows = [message["row"] for message in progress(messages, "Profiling training steps", total)]
    if process.refused:
        raise UserError(process.status)
    if not opening:
        raise UserError(f"profiling could not start: {process.status} (see {log}).")
    if process.status != "ok":
        notes.warn(f"Profiling ended early: {process.status} (see {log}).")
        notes.failed = True
    device = opening["device"]
    note_fallback(notes, "the training profile", planned_gpu=settings.gpu, used_gpu=device["type"] == "cuda")
    tuning = asdict(settings.model.tuning) if settings.model.tuning and device["type"] == "cuda" else {}

    rows.sort(key=lambda row: (settings.methods.index(row["method"]), row["batch_size"], row["repeat"]))
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"steps": "Int64", "peak_memory_bytes": "Int64", "status": str})
    table.insert(0, "network", settings.model.name)
    table = table.assign(
        samples_per_s=table["batch_size"] / table["step_time_s"],
        out_of_memory=table["status"].map(ran_out_of_memory).astype(bool),
        device=device["type"],
        device_name=device["name"],
        precision=settings.model.precision,
        optimizer=settings.optimizer,
        **tuning,
        **provenance(machine, Path(settings.swap_dir or out), ["torch", "torchvision"]),
    )
    _warn_of_failures(notes, table, log)
    write_table(table, out / "training_profile.csv")
    write_json(out / "device.json", device)
    return notes
