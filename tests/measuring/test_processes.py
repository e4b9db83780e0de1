import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from measuring.subjects import facts, one_then, second_fails, with_a_worker

from feedbench.measuring.processes import ForkedProcess, FreshProcess, ran_out_of_memory, run_fresh
from feedbench.measuring.ranks import run_ranks

# Earlier tests leave threads in this process, which the subjects do not use.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


@pytest.fixture(params=[FreshProcess, ForkedProcess])
def start(request):
    return request.param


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


def test_a_fresh_process_gets_its_arguments_and_threads_and_passes_its_output_on(capfd):
    outcome = run_fresh(partial(facts, "été"), timeout_s=60, threads=3, env={"EXTRA": "x"})
    ((word, pid, threads, extra, inherited),) = outcome.values
    assert (outcome.status, word, threads, extra, inherited) == ("ok", "été", "3", "x", False)
    assert pid != os.getpid()
    assert capfd.readouterr().err == "printed by the subject\n"


def test_a_forked_process_keeps_our_imports_and_passes_its_output_and_signs_of_life_on(capfd, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("EXTRA", "x")
    with ForkedProcess(lambda: facts("été"), timeout_s=60) as process:
        sign, (word, pid, threads, extra, inherited) = process.with_signs_of_life()
    assert (process.status, sign, word, threads, extra, inherited) == ("ok", None, "été", "3", "x", True)
    assert pid != os.getpid()
    assert capfd.readouterr().err == "printed by the subject\n"


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("raise KeyError('a')", "failed: KeyError: 'a'"),
        ("raise UserError('mend it')", "mend it"),
        ("raise MemoryError", "out of memory"),
        ("raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')", "out of memory"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed, most likely out of memory"),
        ("os.kill(os.getpid(), signal.SIGUSR1)", "crashed with SIGUSR1"),
        ("os.kill(os.getpid(), signal.SIGRTMIN + 1)", "crashed with signal 35"),
        ("print('last words', flush=True); os._exit(3)", "crashed with exit code 3: last words"),
        ("sys.exit('gave up')", "crashed with exit code 1: gave up"),
    ],
)
def test_a_failure_becomes_a_status_and_keeps_earlier_values(start, statement, status):
    with start(partial(one_then, statement), timeout_s=60) as process:
        assert (list(process), process.status) == ([1], status)
    assert process.refused == ("UserError" in statement)
    assert ran_out_of_memory(process.status) == ("memory" in status)


def test_a_hang_becomes_a_status(start):
    with start(partial(time.sleep, 60), timeout_s=0.2) as process:
        assert (list(process), process.status) == ([], "hung: no progress for 0.2 s")


def test_a_process_that_cannot_start_becomes_a_status(tmp_path):
    outcome = run_fresh(partial(one_then, "#" * 2**22), timeout_s=60, env={"PYTHONHOME": str(tmp_path)})
    assert outcome.status.startswith("crashed with exit code 1")


def test_a_crash_is_seen_while_a_worker_lives_on_and_the_worker_is_ended(start):
    with start(partial(with_a_worker, "os._exit(2)"), timeout_s=30) as process:
        (pids,) = process
    assert process.status == "crashed with exit code 2"
    assert all_end(pids)


def test_leaving_early_ends_the_process_and_its_workers(start):
    with start(partial(with_a_worker, "time.sleep(60)"), timeout_s=60) as process:
        pids = next(iter(process))
    assert all_end(pids)


def test_the_process_and_its_workers_end_with_a_killed_parent(start):
    parent = (
        "import functools, os, subjects; from feedbench.measuring import processes;"
        f"process = processes.{start.__name__}(functools.partial(subjects.with_a_worker, 'time.sleep(60)'), "
        "timeout_s=60); print(*next(iter(process)), flush=True); os.kill(os.getpid(), 9)"
    )
    pids = subprocess.run([sys.executable, "-c", parent], cwd=Path(__file__).parent, capture_output=True).stdout.split()
    assert len(pids) == 2
    assert all_end(list(map(int, pids)))


def test_a_rank_that_crashes_becomes_the_status_of_all():
    outcome = run_ranks(second_fails, 2, timeout_s=60)
    assert outcome.values == [1]
    assert "ZeroDivisionError" in outcome.status
