"""Memory and CPU time of this process and all its descendants."""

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
