import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from feedbench.measuring.usage import MEMORY_KIND, TreeClock, tree_memory_bytes


@contextmanager
def child(program):
    """Runs the program up to its first print. It ends when its input is closed."""
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


@pytest.mark.skipif(MEMORY_KIND != "pss", reason="needs the proportional set size")
def test_memory_counts_shared_pages_once_and_each_workers_own():
    program = (
        "import os, sys\nshared = b'x' * 100_000_000\n"
        "if not os.fork():\n    own = b'y' * 50_000_000\n    print()\nsys.stdin.read()"
    )
    with child(program) as process:
        assert 150e6 < tree_memory_bytes(process.pid) < 190e6


BUSY = "import time\nprint(); input()\nwhile time.process_time() < 0.4: pass\nprint(); input()"


def test_cpu_time_includes_a_child_and_keeps_it_when_the_child_ends():
    with child(BUSY) as process:
        clock = TreeClock()
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        own = time.process_time()
        during = clock.seconds()
        process.stdin.write(b"\n")
    assert during - own > 0.35
    assert clock.seconds() >= during
