"""Memory and CPU time of this process and all its descendants."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

MEMORY_KIND = "pss" if sys.platform == "linux" else "rss"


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


def python_threads_share() -> float:
    """Of the processor time of this process's other threads, the share of those that Python runs."""
    seconds = {each.id: each.user_time + each.system_time for each in psutil.Process().threads()}
    seconds.pop(threading.get_native_id(), None)
    return float(
        sum(seconds.get(each.native_id or 0, 0) for each in threading.enumerate()) / (sum(seconds.values()) or 1)
    )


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

    def running(self) -> int:
        """How many workers are computing at this moment, and not waiting: the descendants, or else other threads."""
        if self._children:
            stats = [Path(f"/proc/{child.pid}/stat") for child in self._children]
        else:
            own = str(threading.get_native_id())
            stats = [stat for stat in Path("/proc/self/task").glob("*/stat") if stat.parent.name != own]
        count = 0
        for stat in stats:
            with suppress(OSError):
                count += stat.read_bytes().rpartition(b") ")[2].startswith(b"R")
        return count
