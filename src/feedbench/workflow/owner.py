"""One run owns a folder at a time, and its local jobs end when it does."""

import fcntl
import os
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

from feedbench.errors import UserError

_OWNER = "FEEDBENCH_OWNER"


@cache
def claim(folder: Path) -> IO[str]:
    """Locks the folder until this process ends. The kernel lets go, so no lock outlives a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = (folder / "run.lock").open("a+")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.seek(0)
        raise UserError(
            f"{folder}: another run ({lock.read().strip()}) is using this folder; wait for it, or work in another "
            "folder with -d DIR."
        ) from None
    except OSError:
        pass  # Some network file systems have no locks.
    lock.truncate(0)
    print(f"process {os.getpid()} on {socket.gethostname()}", file=lock, flush=True)
    return lock


def own_local_jobs() -> None:
    os.environ[_OWNER] = str(os.getpid())


def end_with_the_run() -> None:
    """Jobs survive a kill of Snakemake, and would disturb the next run's timings. This one watches for that."""
    if _OWNER in os.environ:
        threading.Thread(target=_watch, args=(int(os.environ[_OWNER]),), daemon=True).start()


def _watch(owner: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.terminate()
    os._exit(1)
