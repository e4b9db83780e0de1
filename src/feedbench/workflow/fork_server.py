"""Starts the rules' scripts as forks of one process that has imported the libraries already.

Most jobs work for a fraction of the time that a new interpreter takes to import pandas, pydantic and Matplotlib.
A job is still a process of its own. Measurements start a fresh interpreter from there, so they inherit none of this.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import signal
import socket
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import SimpleNamespace
from typing import NoReturn

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from feedbench.measuring.processes import THREAD_VARIABLES, remove_openmp_leftovers

# What many jobs need beyond the planner's imports. Never torch, which starts threads that do not survive a fork.
_PRELOADED = (
    "feedbench.workflow.drawing",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "pyarrow.parquet",
    "pyarrow.dataset",
    "cv2",
    "scipy.optimize",
)


@dataclass(frozen=True)
class ScriptCall:
    script: Path
    snakemake: SimpleNamespace
    """The script's variable of that name."""
    environment: dict[str, str]
    timed: bool


class ForkServer:
    """Make it before this process computes anything or opens a connection, since the jobs inherit its state."""

    def __init__(self) -> None:
        self._requests, theirs = socket.socketpair()
        sys.stdout.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The libraries' thread pools are still idle.
            self._pid = os.fork()
        if not self._pid:
            self._requests.close()
            _serve_and_exit(theirs)
        theirs.close()
        atexit.register(self._stop)

    def _stop(self) -> None:
        with suppress(OSError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        remove_openmp_leftovers()

    def run(self, call: ScriptCall) -> int:
        """Waits for the job, and returns its exit code as `subprocess` would. Several threads may call this."""
        ours, theirs = multiprocessing.Pipe()
        try:
            with theirs:
                socket.send_fds(self._requests, [b"."], [theirs.fileno()])
            with ours:
                ours.send(call)
                return int(ours.recv())
        except (EOFError, OSError):
            return -signal.SIGTERM  # The server was stopped.


def _serve_and_exit(requests: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends the jobs, and they must still be reported.
        atexit._clear()
        gc.disable()
        _serve(requests)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve(requests: socket.socket) -> None:
    """Imports while nothing is asked of it, and ends when Snakemake does."""
    modules, running = list(_PRELOADED), dict[BaseProcess, Connection]()
    while True:
        # A job's workers keep its sentinel open, so the death of the job alone shows only in its exit code.
        ready = wait([requests, *(job.sentinel for job in running)], 0 if modules else 0.5 if running else None)
        for job in [job for job in running if job.exitcode is not None]:
            with running.pop(job) as channel, suppress(OSError):
                channel.send(job.exitcode)
            job.close()
        if requests in ready:
            message, descriptors, *_ = socket.recv_fds(requests, 1, 1)
            if not message:
                return
            channel = Connection(descriptors[0])
            call: ScriptCall = channel.recv()
            while call.timed and modules:  # Nothing may run beside a timed job.
                import_module(modules.pop(0))
            job = multiprocessing.get_context("fork").Process(
                target=_run, args=(call, [requests, channel, *running.values()])
            )
            gc.freeze()  # A job's collector would otherwise visit, and so copy, every page of ours.
            job.start()
            running[job] = channel
        elif modules:
            import_module(modules.pop(0))


def _run(call: ScriptCall, inherited: list[socket.socket | Connection]) -> None:
    for each in inherited:
        each.close()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.enable()
    threads = call.snakemake.threads
    os.environ.clear()
    os.environ.update(call.environment | dict.fromkeys(THREAD_VARIABLES, str(threads)))
    # These libraries have read the environment already.
    tempfile.tempdir = None
    ThreadpoolController().limit(limits=threads)
    pa.set_cpu_count(threads)
    runpy.run_path(str(call.script), {"snakemake": call.snakemake})
