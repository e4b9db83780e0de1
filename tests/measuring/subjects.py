"""What the tests of the supervisor run in other processes."""

import os
import signal  # noqa: F401 (for the statements)
import sys
import time

from feedbench.errors import UserError  # noqa: F401 (for the statements)
from feedbench.measuring.turns import running_s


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


def second_fails(place):
    yield 1 / (1 - place.rank)


class Counter:
    """A player's subject, with a worker that never rests."""

    def __init__(self):
        self.worker = os.fork()
        while not self.worker:
            time.sleep(0.01)

    def pids(self):
        yield
        return [os.getpid(), self.worker]

    def clock(self):
        yield
        return running_s()

    def grow(self):
        self.held = b"x" * 2**26
        yield

    def fail(self):
        yield
        raise KeyError("a")

    def hang(self):
        yield time.sleep(60)
