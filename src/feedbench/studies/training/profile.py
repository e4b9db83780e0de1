"""The timed job: runs the sweep in a process of its own, and writes a row for each point."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.errors import UserError
from feedbench.files import write_json
from feedbench.measuring.hardware import provenance
from feedbench.measuring.processes import FreshProcess
from feedbench.studies.training.isolation import OUT_OF_MEMORY
from feedbench.tables.results import write_table
from feedbench.workflow.generated import Job

_COLUMNS = ["method", "batch_size", "repeat", "step_time_s", "steps", "peak_memory_bytes", "status"]
# glibc otherwise hands large tensors back to the kernel, or not, by a threshold that moves. Their page faults then
# come and go from one process to the next. CUDA's allocator keeps its blocks too.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
_START_UP_S = 120


def _messages(process: FreshProcess) -> Iterator[dict[str, Any]]:
    for message in process:
        if "refusal" in message:
            raise UserError(message["refusal"])
        yield message


def _warn_of_failures(job: Job, table: pd.DataFrame) -> None:
    failed = table[(table["status"] != "ok") & ~table["out_of_memory"]]
    for status, rows in failed.drop_duplicates("method").groupby("status", sort=False):
        job.warn(
            f"Profiling {', '.join(rows['method'])} at batch {rows['batch_size'].min()}: {status} (see {job.log})."
        )
        job.retry_next_run()
    for method, rows in table.groupby("method", sort=False):
        if rows["out_of_memory"].all():
            job.warn(f"Profiling {method} ran out of memory even at batch {rows['batch_size'].min()}.")
            job.retry_next_run()


def profile_training(job: Job) -> None:
    settings = job.settings
    process = FreshProcess(
        "feedbench.studies.training.sweep:sweep",
        settings,
        timeout_s=settings["timeout_s"] + _START_UP_S,
        threads=job.threads,
        log=job.log,
        env=_KEEP_FREED_MEMORY,
    )
    with process:
        messages, opening = _messages(process), []
        for message in messages:
            opening.append(message)
            if "total" in message:
                break
        counted = job.progress(messages, "Profiling training steps", opening[-1].get("total") if opening else None)
        rows = [message["row"] for message in chain(opening, counted) if "row" in message]
    if not opening:
        raise UserError(f"profiling could not start: {process.status} (see {job.log}).")
    if process.status != "ok":
        job.warn(f"Profiling ended early: {process.status} (see {job.log}).")
        job.retry_next_run()
    device = opening[0]["device"]
    if settings["gpu"] and device["type"] == "cpu":
        job.warn("This machine has a GPU that torch cannot use, so the steps ran on the CPU; install torch with CUDA.")

    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"steps": "Int64", "peak_memory_bytes": "Int64", "status": str})
    table.insert(0, "network", settings["model"]["name"])
    table = table.assign(
        samples_per_s=table["batch_size"] / table["step_time_s"],
        out_of_memory=table["status"].str.startswith(OUT_OF_MEMORY),
        device=device["type"],
        device_name=device["name"],
        precision=settings["model"]["precision"],
        optimizer=settings["optimizer"],
        **provenance(job.site.machine, Path(settings["swap_dir"] or job.out), ["torch", "torchvision"]),
    )
    _warn_of_failures(job, table)
    write_table(table, job.out / "training_profile.csv")
    write_json(job.out / "device.json", device)
