"""Starts ranks on this machine, which meet in a file and listen only on the loopback interface."""

import socket
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.measuring.processes import Outcome, run_fresh


@dataclass(frozen=True)
class LocalRank:
    """What one of the ranks needs to find the others."""

    rank: int
    ranks: int
    store_file: str
    timeout_s: float


def run_ranks(call: Callable[[LocalRank], Iterable[Any]], ranks: int, *, timeout_s: float, threads: int = 1) -> Outcome:
    """Runs the generator function in a fresh process per rank.

    The values are those of rank 0, and the status is that of the rank that most likely failed first.
    """
    interface = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), "lo")
    env = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    with tempfile.TemporaryDirectory(prefix="feedbench-ranks-") as folder, ThreadPoolExecutor(ranks) as pool:

        def run(rank: int) -> Outcome:
            place = LocalRank(rank, ranks, str(Path(folder) / "store"), timeout_s)
            return run_fresh(partial(call, place), timeout_s=timeout_s, threads=threads, env=env)

        outcomes = list(pool.map(run, range(ranks)))
    # The others only report that their peer is gone.
    failures = sorted((each.status for each in outcomes if each.status != "ok"), key=lambda text: "gloo" in text)
    return Outcome(outcomes[0].values, failures[0] if failures else "ok")
