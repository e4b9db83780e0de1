"""Starts ranks on this machine, which meet in a file and listen only on the loopback interface."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.measuring.hardware import provenance
from feedbench.measuring.processes import Outcome, run_fresh
from feedbench.studies.network.logs import COLUMNS
from feedbench.tables.results import write_table
from feedbench.workflow.generated import Job

SOURCE = "loopback"


def run_ranks(call: str, ranks: int, *arguments: Any, timeout_s: float, **options: Any) -> Outcome:
    """Runs the generator `call(rank, ranks, store_file, timeout_s, *arguments)` in a fresh process per rank.

    The values are those of rank 0, and the status is that of the rank that most likely failed first.
    """
    interface = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), "lo")
    env = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    with tempfile.TemporaryDirectory(prefix="feedbench-ranks-") as folder, ThreadPoolExecutor(ranks) as pool:
        shared = (ranks, str(Path(folder) / "store"), timeout_s, *arguments)
        started = [
            pool.submit(run_fresh, call, rank, *shared, timeout_s=timeout_s, env=env, **options)
            for rank in range(ranks)
        ]
        outcomes = [each.result() for each in started]
    # The others only report that their peer is gone.
    failures = sorted((each.status for each in outcomes if each.status != "ok"), key=lambda text: "gloo" in text)
    return Outcome(outcomes[0].values, failures[0] if failures else "ok")


def measure_loopback(job: Job) -> None:
    ranks, grid = job.settings["ranks"], job.settings["grid"]
    call, threads = "feedbench.studies.network.collective_timing:local_rank", max(job.site.cores // ranks, 1)
    outcome = run_ranks(call, ranks, grid, timeout_s=job.settings["timeout_s"], threads=threads, log=job.log)
    rows = outcome.values
    if outcome.status != "ok":
        rows = [{"ranks": ranks, "nodes": 1}]
        job.warn(f"The collectives of {ranks} local ranks could not be measured: {outcome.status}")
        job.retry_next_run()
    elif ranks > job.site.cores:
        job.warn(f"The {ranks} local ranks outnumber the cores, so their timings include waiting for a core.")
    table = pd.DataFrame(rows, columns=[*COLUMNS, "repeat", "contention"]).assign(source=SOURCE, status=outcome.status)
    write_table(table.assign(**provenance(job.site.machine, job.out, ["torch"])), job.out / "timings.csv")
