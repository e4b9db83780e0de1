import subprocess
import sys
import time
from contextlib import contextmanager

from feedbench.measuring.usage import TreeClock


@contextmanager
def child(program):
    """Runs the program up to its first print. It ends when its input is closed."""
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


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
