"""One run owns a working folder at a time, and its local jobs end when it does."""

import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from feedbench.errors import UserError
from feedbench.files import locked, read_json, write_json

_OWNER = "FEEDBENCH_OWNER"


@contextmanager
def owning(cache: Path) -> Iterator[None]:
    """Refuses if another run works there. The kernel lets go, so no lock outlives a kill."""
    cache.mkdir(parents=True, exist_ok=True)
    lock = cache / "run.lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, wait=False))
        except BlockingIOError:
            raise UserError(
                f"{cache}: another run ({lock.read_text().strip()}) is using this folder; wait for it, or work in "
                "another folder with -d DIR."
            ) from None
        lock.write_text(f"process {os.getpid()} on {socket.gethostname()}\n")
        yield


def identity_of(cache: Path) -> str:
    """Tells this working folder from others that use the same `cache_dir`. A move keeps it, and a copy gets its own."""
    file = (cache / "identity.json").absolute()
    known = read_json(file) if file.exists() else None
    if not known or ((original := Path(known["file"])).exists() and not original.samefile(file)):
        known = {"identity": secrets.token_hex(8)}
    write_json(file, known | {"file": file})
    return str(known["identity"])


def own_local_jobs() -> None:
    os.environ[_OWNER] = str(os.getpid())


def _end_descendants() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.terminate()


def stop_on_sigterm() -> None:
    """Makes SIGTERM act as Ctrl-C does. Snakemake's own handler waits for the running jobs, and can deadlock."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _end_descendants()
        sys.exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)


def end_with_the_run() -> None:
    """Jobs survive a kill of Snakemake, and would disturb the next run's timings. This one watches for that."""
    if _OWNER in os.environ:
        threading.Thread(target=_watch, args=(int(os.environ[_OWNER]),), daemon=True).start()


def _watch(owner: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    _end_descendants()
    os._exit(1)
