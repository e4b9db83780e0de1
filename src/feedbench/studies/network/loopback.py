"""Times the collectives among ranks on this machine."""

from functools import partial
from pathlib import Path

import pandas as pd

from feedbench.measuring.hardware import provenance
from feedbench.measuring.ranks import run_ranks
from feedbench.notes import Notes
from feedbench.studies.network.entry_points import time_messages
from feedbench.studies.network.logs import COLUMNS
from feedbench.studies.network.settings import CONTENTION, LOOPBACK, CollectiveSettings
from feedbench.studies.workload.fallback import note_fallback
from feedbench.tables.results import write_table


def measure_collectives(settings: CollectiveSettings, *, out: Path, machine: str, cores: int) -> Notes:
    notes, ranks = Notes(), settings.ranks
    threads = max(cores // ranks, 1)
    outcome = run_ranks(partial(time_messages, settings.grid), ranks, timeout_s=settings.timeout_s, threads=threads)
    rows = outcome.values
    if outcome.status != "ok":
        rows = [{"ranks": ranks, "nodes": 1}]
        notes.warn(f"The collectives of {ranks} local ranks could not be measured: {outcome.status}")
        notes.failed = True
    else:
        on_gpus = all(row["hardware"].startswith("nccl") for row in rows)
        note_fallback(notes, "the collectives", planned_gpu=settings.gpu, used_gpu=on_gpus)
    if outcome.status == "ok" and ranks > cores:
        notes.warn(f"The {ranks} local ranks outnumber the cores, so their timings include waiting for a core.")
    table = pd.DataFrame(rows, columns=[*COLUMNS, "repeat", *CONTENTION]).assign(source=LOOPBACK, status=outcome.status)
    write_table(table.assign(**provenance(machine, out, ["torch"])), out / "timings.csv")
    return notes
