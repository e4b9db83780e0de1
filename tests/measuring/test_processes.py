import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from feedbench.measuring.processes import FreshProcess, run_fresh

SUBJECTS = """
import os, signal, subprocess, sys, time
from feedbench.errors import UserError

def facts(word):
    print("printed by the subject")
    yield None
    yield word, os.getpid(), os.environ["OMP_NUM_THREADS"], os.environ["EXTRA"], "pytest" in sys.modules

def one_then(statement):
    yield 1
    exec(statement)

def with_a_worker(statement):
    worker = os.fork()
    if not worker:
        time.sleep(60)
        os._exit(0)
    yield os.getpid(), worker
    exec(statement)
"""


@pytest.fixture(autouse=True)
def subjects(tmp_path, monkeypatch):
    (tmp_path / "subjects.py").write_text(SUBJECTS)
    monkeypatch.syspath_prepend(tmp_path)


def all_end(pids):
    def running(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    for _ in range(400):
        if not any(map(running, pids)):
            return True
        time.sleep(0.05)
    return False


def test_a_fresh_process_gets_its_arguments_and_threads_and_logs_its_output(tmp_path):
    outcome = run_fresh("subjects:facts", "été", timeout_s=60, threads=3, env={"EXTRA": "x"}, log=tmp_path / "log")
    ((word, pid, threads, extra, inherited),) = outcome.values
    assert (outcome.status, word, threads, extra, inherited) == ("ok", "été", "3", "x", False)
    assert pid != os.getpid()
    assert (tmp_path / "log").read_text() == "printed by the subject\n"


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("raise KeyError('a')", "failed: KeyError: 'a'"),
        ("raise UserError('mend it')", "mend it"),
        ("raise MemoryError", "out of memory"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed, most likely out of memory"),
        ("os.kill(os.getpid(), signal.SIGUSR1)", "crashed with SIGUSR1"),
        ("os.kill(os.getpid(), signal.SIGRTMIN + 1)", "crashed with signal 35"),
        ("print('last words', flush=True); os._exit(3)", "crashed with exit code 3: last words"),
        ("sys.exit('gave up')", "crashed with exit code 1: gave up"),
    ],
)
def test_a_failure_becomes_a_status_and_keeps_earlier_values(statement, status):
    outcome = run_fresh("subjects:one_then", statement, timeout_s=60)
    assert (outcome.values, outcome.status) == ([1], status)


def test_a_hang_becomes_a_status():
    assert run_fresh("time:sleep", 60, timeout_s=0.2).status == "hung: no progress for 0.2 s"


def test_a_process_that_cannot_start_becomes_a_status(tmp_path):
    outcome = run_fresh("subjects:one_then", "#" * 2**22, timeout_s=60, env={"PYTHONHOME": str(tmp_path)})
    assert outcome.status.startswith("crashed with exit code 1")


def test_a_crash_is_seen_while_a_worker_lives_on_and_the_worker_is_ended():
    outcome = run_fresh("subjects:with_a_worker", "os._exit(2)", timeout_s=30)
    assert outcome.status == "crashed with exit code 2"
    assert all_end(outcome.values[0])


def test_leaving_early_ends_the_process_and_its_workers():
    with FreshProcess("subjects:with_a_worker", "time.sleep(60)", timeout_s=60) as process:
        pids = next(iter(process))
    assert all_end(pids)


def test_the_process_and_its_workers_end_with_a_killed_parent(tmp_path):
    parent = (
        "import os; from feedbench.measuring.processes import FreshProcess;"
        "process = FreshProcess('subjects:with_a_worker', 'time.sleep(60)', timeout_s=60);"
        "print(*next(iter(process)), flush=True); os.kill(os.getpid(), 9)"
    )
    pids = subprocess.run([sys.executable, "-c", parent], cwd=tmp_path, capture_output=True).stdout.split()
    assert len(pids) == 2
    assert all_end(list(map(int, pids)))
