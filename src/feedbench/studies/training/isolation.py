"""Gives each profiled point a process of its own, and turns its end into a status.

Importing torch takes several times as long as a small point. On a Linux CPU the process is therefore forked from one
that has imported torch and never computed with it. CUDA does not survive a fork, so there it is a new interpreter.
"""

import multiprocessing
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from feedbench.errors import UserError, one_line
from feedbench.measuring.hardware import usable_memory_bytes

OUT_OF_MEMORY = "out of memory"
_OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "bad_alloc",
    "alloc_failed",
    "allocation_failed",
    "not enough memory",
)


def free_memory_bytes() -> int:
    """What one point may take of the host's memory."""
    return int(0.9 * min(psutil.virtual_memory().available, usable_memory_bytes()))


def _limit_memory() -> None:
    """Too large a batch then fails to allocate, rather than pushing the user's other programs out."""
    limit = psutil.Process().memory_info().data + free_memory_bytes()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(soft, limit), hard))


def _work(channel: Connection, limited: bool, measure: Callable[..., Iterator[Any]], arguments: tuple) -> None:
    # If the host runs out all the same, the kernel should end this process and no other.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        if limited:
            _limit_memory()
        for result in measure(*arguments):
            channel.send(result and {**result, "status": "ok"})
    except UserError as error:
        channel.send({"status": one_line(error), "refused": True})
    except Exception as error:
        traceback.print_exc()
        full = isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _OUT_OF_MEMORY_SIGNS)
        channel.send({"status": OUT_OF_MEMORY if full else f"failed: {one_line(error)}"})


def _cause_of_death(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return f"{OUT_OF_MEMORY}, most likely: the process was killed"
    return f"crashed with {signal.Signals(-code).name}" if code and code < 0 else f"crashed with exit code {code}"


def isolated(
    measure: Callable[..., Iterator[Any]], arguments: tuple, device: str, timeout_s: float
) -> Generator[None, None, dict[str, Any]]:
    """Passes on the generator's signs of life, and returns its result with a `status`."""
    forking = device == "cpu" and sys.platform == "linux"
    context = multiprocessing.get_context("fork") if forking else multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(theirs, forking, measure, arguments))
    process.start()
    theirs.close()
    try:
        while ours.poll(timeout_s):
            result: dict[str, Any] | None = ours.recv()
            if result:
                return result
            yield None
        return {"status": f"hung: no step ended within {timeout_s:g} s; see training.timeout_s"}
    except EOFError:
        process.join(timeout_s)
        return {"status": _cause_of_death(process.exitcode)}
    finally:
        process.kill()
        process.join()
        ours.close()
