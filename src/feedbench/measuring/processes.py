"""Runs a measurement in a fresh process, and turns a crash, a hang or a kill into a status."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from types import TracebackType
from typing import Any

import psutil

from feedbench.errors import UserError, one_line
from feedbench.importing import import_quickly, quick_imports

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "BLOSC_NTHREADS",
    "OPENCV_FOR_THREADS_NUM",
)
_SIGNALS = {
    signal.SIGKILL: "killed, most likely out of memory",
    signal.SIGBUS: "crashed with a bus error: /dev/shm is too small, or a mapped file was cut short",
}


@dataclass(frozen=True)
class Outcome:
    values: list[Any]
    """What was yielded before the end, also after a failure."""
    status: str
    """`ok`, or why not."""


class FreshProcess:
    """Calls a picklable generator function, such as `partial(measure, settings)`, in a new interpreter.

    Iterate for its values. It may take `timeout_s` to each yield; yield None as a sign of life. `threads` is the
    thread count of torch, OpenCV, BLAS and Blosc. What the process prints goes to our own standard error.
    """

    def __init__(
        self,
        call: Callable[[], Iterable[Any]] | str,
        *arguments: Any,
        timeout_s: float,
        threads: int = 1,
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.status = "ok"
        self._timeout_s, self._log = timeout_s, log
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        ours, theirs = socket.socketpair()
        with theirs:
            # Its own session, so that one signal reaches every worker that it starts.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads)), **(env or {})},
            )
        self._channel = Connection(ours.detach())
        with suppress(ConnectionError):  # It died while starting, which iterating reports.
            self._channel.send(sys.path)
            self._channel.send((call, arguments))

    def __enter__(self) -> "FreshProcess":
        return self

    def __iter__(self) -> Iterator[Any]:
        while True:
            kind, value = self._receive()
            if kind == "end":
                self.status = value
                return
            if value is not None:
                yield value

    def _receive(self) -> tuple[str, Any]:
        waited = 0.0
        # Workers inherit the channel and keep it open, so its end does not tell that the process died.
        while not self._channel.poll(step := min(0.5, self._timeout_s)):
            waited += step
            if self._process.poll() is not None and not self._channel.poll():
                return "end", self._cause_of_death()
            if waited >= self._timeout_s:
                return "end", f"hung: no progress for {self._timeout_s:g} s"
        try:
            message: tuple[str, Any] = self._channel.recv()
        except (EOFError, OSError):
            return "end", self._cause_of_death()
        return message

    def _cause_of_death(self) -> str:
        code = self._process.wait()
        if code < 0:
            with suppress(ValueError):
                return _SIGNALS.get(signal.Signals(-code), f"crashed with {signal.Signals(-code).name}")
            return f"crashed with signal {-code}"
        self._output.seek(0)
        last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"crashed with exit code {code}: {last[:300]}".removesuffix(": ")

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # SIGTERM spares multiprocessing's resource tracker, which then removes shared memory and semaphores.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGTERM)
        try:
            self._process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._channel.close()
        remove_openmp_leftovers()
        with self._output:
            self._output.seek(0)
            with self._log.open("ab") if self._log else open(2, "wb", closefd=False) as log:
                log.write(self._output.read())


def remove_openmp_leftovers() -> None:
    """LLVM's OpenMP keeps a file in /dev/shm per process, and removes it only at a normal exit, which no worker has."""
    for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"):
        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(file.name.split("_")[-2])):
                file.unlink()


def run_fresh(call: Callable[[], Iterable[Any]] | str, *arguments: Any, **options: Any) -> Outcome:
    """Runs a `FreshProcess` to its end."""
    with FreshProcess(call, *arguments, **options) as process:
        return Outcome(list(process), process.status)


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


def _serve(descriptor: int) -> None:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    channel = Connection(descriptor)
    sys.path[:] = channel.recv()
    try:
        with quick_imports():
            call, arguments = channel.recv()
            function = import_quickly(call) if isinstance(call, str) else call
        for value in function(*arguments):
            channel.send(("value", value))
        status = "ok"
    except MemoryError:
        status = "out of memory"
    except Exception as error:
        traceback.print_exc()
        status = one_line(error) if isinstance(error, UserError) else f"failed: {one_line(error)}"
    sys.stdout.flush()
    channel.send(("end", status))
    # Tearing down torch takes longer than being stopped by the parent.
    threading.Event().wait()
