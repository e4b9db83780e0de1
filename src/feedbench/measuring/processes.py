"""Runs a measurement in a process of its own, and turns a crash, a hang or a kill into a status.

The measurement is a generator function without arguments, such as `partial(measure, settings)`.
"""

import ctypes
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import psutil

from feedbench.errors import UserError, one_line
from feedbench.importing import quick_imports

Call = Callable[[], Iterable[Any]]
OUT_OF_MEMORY = "out of memory"
_KILLED = "killed, most likely out of memory"
_OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "bad_alloc",
    "alloc_failed",
    "allocation_failed",
    "not enough memory",
    # cuDNN, when no way to run a convolution fits into the free memory.
    "unable to find an engine to execute",
    "unable to find a valid cudnn algorithm",
)
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "BLOSC_NTHREADS",
    "OPENCV_FOR_THREADS_NUM",
)
_SIGNALS = {
    signal.SIGKILL: _KILLED,
    signal.SIGBUS: "crashed with a bus error: /dev/shm is too small, or a mapped file was cut short",
}
_PR_SET_PDEATHSIG = 1
_to_parent: Connection


@dataclass(frozen=True)
class Outcome:
    values: list[Any]
    """What was yielded before the end, also after a failure."""
    status: str
    """`ok`, or why not."""


def ran_out_of_memory(status: str) -> bool:
    return status in (OUT_OF_MEMORY, _KILLED)


class Supervised(ABC):
    """A process that runs a measurement. Iterate for its values, inside a `with` block, and then read `status`.

    It may take `timeout_s` to each yield; yield None as a sign of life. Leaving the block ends the process and every
    worker that it started, and copies what they printed to our own standard error.
    """

    pid: int
    """It leads a process group of its own, so that one signal reaches all its workers."""

    def __init__(self, ours: socket.socket, timeout_s: float) -> None:
        self.status = "ok"
        self.refused = False
        """Whether the status is the message of a UserError."""
        self._timeout_s = timeout_s
        self._channel = Connection(ours.detach())
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)

    @abstractmethod
    def _exit_code(self, patience_s: float | None) -> int | None:
        """None if the process still runs after that time."""

    def __enter__(self) -> Self:
        return self

    def __iter__(self) -> Iterator[Any]:
        return (value for value in self.with_signs_of_life() if value is not None)

    def with_signs_of_life(self) -> Iterator[Any]:
        """The values and each None, for a caller that is itself supervised."""
        while True:
            kind, value = self._receive()
            if kind != "value":
                self.status, self.refused = value, kind == "refusal"
                return
            yield value

    def instruct(self, message: Any) -> None:
        """The process gets this from `instruction()`. If it has died, iterating reports that."""
        with suppress(ConnectionError):
            self._channel.send(message)

    def signal(self, number: int) -> None:
        """Reaches the process and all its workers."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _receive(self) -> tuple[str, Any]:
        waited = 0.0
        # Workers inherit the channel and keep it open, so its end does not tell that the process died.
        while not self._channel.poll(step := min(0.5, self._timeout_s)):
            waited += step
            if self._exit_code(0) is not None and not self._channel.poll():
                return "end", self._cause_of_death()
            if waited >= self._timeout_s:
                return "end", f"hung: no progress for {self._timeout_s:g} s"
        try:
            message: tuple[str, Any] = self._channel.recv()
        except (EOFError, OSError):
            return "end", self._cause_of_death()
        return message

    def _cause_of_death(self) -> str:
        code = self._exit_code(None) or 0
        if code < 0:
            with suppress(ValueError):
                return _SIGNALS.get(signal.Signals(-code), f"crashed with {signal.Signals(-code).name}")
            return f"crashed with signal {-code}"
        self._output.seek(0)
        last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"crashed with exit code {code}: {last[:300]}".removesuffix(": ")

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # SIGTERM spares multiprocessing's resource tracker, which then removes shared memory and semaphores.
        for ending, patience_s in ((signal.SIGTERM, 5), (signal.SIGKILL, None)):
            self.signal(ending)
            self.signal(signal.SIGCONT)  # A frozen process would not notice.
            if self._exit_code(patience_s) is not None:
                break
        self._channel.close()
        remove_openmp_leftovers()
        with self._output, open(2, "wb", closefd=False) as log:
            self._output.seek(0)
            log.write(self._output.read())


class FreshProcess(Supervised):
    """A new interpreter, so the call must be picklable. `threads` is the count of torch, OpenCV, BLAS and Blosc."""

    def __init__(self, call: Call, *, timeout_s: float, threads: int = 1, env: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours, timeout_s)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=0,
                env={**os.environ, **dict.fromkeys(THREAD_VARIABLES, str(threads)), **(env or {})},
            )
        self.pid = self._process.pid
        self.instruct(sys.path)
        self.instruct(call)

    def _exit_code(self, patience_s: float | None) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(patience_s)
        return None

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # This closes the pipe by which the process would notice our death.
        with self._process:
            super().__exit__(kind, error, trace)


class ForkedProcess(Supervised):
    """A copy of this process, which saves importing torch again. It inherits the thread counts and the environment.

    Thread pools and CUDA do not survive a fork, and macOS's libraries do not either. So use it on Linux, from a
    `FreshProcess` that has imported the heavy libraries and never computed with them.
    """

    def __init__(self, call: Call, *, timeout_s: float) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours, timeout_s)
        with theirs:
            self._process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, call))
            self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid
        # Both sides do this, so that the group exists whichever of them runs first.
        with suppress(ProcessLookupError, PermissionError):
            os.setpgid(self.pid, self.pid)

    def _serve(self, theirs: socket.socket, call: Call) -> None:
        os.setpgid(0, 0)
        self._channel.close()
        for descriptor in (1, 2):
            os.dup2(self._output.fileno(), descriptor)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        parent = multiprocessing.parent_process()
        assert parent is not None
        _end_after(parent.join)
        _report(Connection(theirs.detach()), call)

    def _exit_code(self, patience_s: float | None) -> int | None:
        self._process.join(patience_s)
        return self._process.exitcode


def quick_process(call: Call, *, timeout_s: float) -> Supervised:
    """A `ForkedProcess` where that is safe, under the conditions given there, and elsewhere a fresh one."""
    return (ForkedProcess if sys.platform == "linux" else FreshProcess)(call, timeout_s=timeout_s)


def instruction() -> Any:
    """Inside a supervised process: waits for the parent's next `instruct`."""
    return _to_parent.recv()


def remove_openmp_leftovers() -> None:
    """LLVM's OpenMP keeps a file in /dev/shm per process, and removes it only at a normal exit, which no worker has."""
    for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"):
        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(file.name.split("_")[-2])):
                file.unlink()


def run_fresh(call: Call, *, timeout_s: float, threads: int = 1, env: Mapping[str, str] | None = None) -> Outcome:
    """Runs a `FreshProcess` to its end."""
    with FreshProcess(call, timeout_s=timeout_s, threads=threads, env=env) as process:
        return Outcome(list(process), process.status)


def _end_after(parents_death: Callable[[], object]) -> None:
    def watch() -> None:
        parents_death()
        os.killpg(0, signal.SIGCONT)
        os.killpg(0, signal.SIGTERM)

    # A frozen process could not watch. POSIX wakes a group that has lost its parent, but not one that is only just
    # being frozen, or whose new parent is in the same session.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGCONT))
    threading.Thread(target=watch, daemon=True).start()


def _serve(descriptor: int) -> None:
    _end_after(partial(os.read, 0, 1))
    channel = Connection(descriptor)
    sys.path[:] = channel.recv()

    def received() -> Iterable[Any]:
        with quick_imports():
            call: Call = channel.recv()
        return call()

    _report(channel, received)


def _report(channel: Connection, call: Call) -> None:
    global _to_parent
    _to_parent = channel
    try:
        for value in call():
            channel.send(("value", value))
        ending = "end", "ok"
    except UserError as error:
        traceback.print_exc()
        ending = "refusal", one_line(error)
    except Exception as error:
        traceback.print_exc()
        full = isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _OUT_OF_MEMORY_SIGNS)
        ending = "end", OUT_OF_MEMORY if full else f"failed: {one_line(error)}"
    sys.stdout.flush()
    with suppress(OSError):  # If the parent has died, this process must last until it has ended its workers.
        channel.send(ending)
    # Tearing down torch takes longer than being stopped by the parent.
    threading.Event().wait()
