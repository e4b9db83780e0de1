"""Keeps a profiled batch that is too large from pushing the user's other programs out of memory."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil

from feedbench.measuring.hardware import usable_memory_bytes


def free_memory_bytes() -> int:
    """What one point may take of the host's memory."""
    return int(0.9 * min(psutil.virtual_memory().available, usable_memory_bytes()))


def limit_memory() -> None:
    """From now on, this process fails to allocate more than is free."""
    limit = psutil.Process().memory_info().data + free_memory_bytes()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(soft, limit), hard))


def be_killed_first() -> None:
    """If the host runs out all the same, the kernel should end this process and no other."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
