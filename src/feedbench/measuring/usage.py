"""Memory and CPU time of this process and all its descendants."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

MEMORY_KIND = "pss" if sys.platform == "linux" else "rss"


def _memory_bytes(process: psutil.Process) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    with suppress(psutil.Error):
        return int(process.memory_full_info().pss if MEMORY_KIND == "pss" else process.memory_info().rss)
    return 0


def tree_memory_bytes(pid: int | None = None) -> int:
    """Proportional set size, so that shared pages count once. It stalls the processes: call it outside the clock."""
    process = psutil.Process(pid)
    return sum(_memory_bytes(each) for each in (process, *process.children(recursive=True)))


def private_bytes(processes: list[psutil.Process]) -> int:
    """The pages that they share with no other process."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().uss
    return total


def idle_seconds() -> float:
    """For how long the cores that we may use have had nothing to do, added up."""
    times = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    # A container may list only its own cores, under other numbers.
    times = [times[core] for core in ours] if 0 < len(ours) < len(times) > max(ours) else times
    return float(sum(each.idle + getattr(each, "iowait", 0) for each in times))


class TreeClock:
    """CPU seconds of this process and of the descendants that it has now. One that ends keeps its last count."""

    def __init__(self) -> None:
        self._children = dict.fromkeys(psutil.Process().children(recursive=True), 0.0)

    def seconds(self) -> float:
        own = time.process_time()
        for child in self._children:
            with suppress(psutil.Error):
                self._children[child] = sum(child.cpu_times()[:2])
        return own + sum(self._children.values())
