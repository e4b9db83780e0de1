"""Times rivals side by side: each lives in a process of its own, and all but one are frozen at any moment.

A frozen loader stores nothing up, and turns are so short that the machine's drift hits all rivals alike.
"""

import random
import shutil
import signal
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from feedbench.measuring.hardware import usable_memory_bytes
from feedbench.measuring.processes import instruction, quick_process
from feedbench.measuring.usage import private_bytes

K = TypeVar("K", bound=Hashable)
Row = dict[str, Any]
_SHARED_MEMORY = Path("/dev/shm")
_frozen_s = 0.0


def running_s() -> float:
    """A clock that stands still while this process is frozen."""
    return time.perf_counter() - _frozen_s


def _play(make: Callable[[], object]) -> Iterator[tuple[Any] | None]:
    global _frozen_s
    born_bytes = psutil.Process().memory_info().rss
    subject = make()
    yield (born_bytes,)
    while True:
        step, arguments, frozen_s = instruction()
        # The parent takes both times, since our workers may get a core before this thread does.
        _frozen_s += frozen_s
        yield ((yield from getattr(subject, step)(*arguments)),)


class Player:
    """The process of one rival. It calls `make` at once, and from then on runs only while it is asked for a step.

    A step is a method of what `make` returned: a generator that yields None as a sign of life, and returns its result.
    """

    def __init__(self, make: Callable[[], object], timeout_s: float) -> None:
        self._parent_bytes = psutil.Process().memory_info().rss
        self._process = quick_process(partial(_play, make), timeout_s=timeout_s)
        self._answers = iter(self._process)
        self._born_bytes: int | None = None
        self._frozen_at = 0.0
        self._ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    @property
    def status(self) -> str:
        """`ok`, or why a step failed."""
        return self._process.status

    def end(self) -> None:
        if not self._ended:
            self._ended = True
            self._process.__exit__(None, None, None)

    def _answer(self) -> Any:
        answer = next(self._answers, None)
        self._process.signal(signal.SIGSTOP)
        self._frozen_at = time.perf_counter()
        if answer is None:
            self.end()
        return answer[0] if answer else None

    def ready(self) -> bool:
        """Waits for `make`, and tells whether the process can take a step. Call it on all before timing any."""
        if self._born_bytes is None and not self._ended:
            self._born_bytes = self._answer()
        return not self._ended

    def ask(self, step: str, *arguments: object) -> Any:
        """The step's result, or None once the process has failed."""
        if not self.ready():
            return None
        self._process.instruct((step, arguments, time.perf_counter() - self._frozen_at))
        self._process.signal(signal.SIGCONT)
        return self._answer()

    def memory_bytes(self) -> int:
        """The proportional set size that it would have with its workers, if it had been started alone and afresh.

        Its real one is smaller, as it shares the libraries with its parent and its rivals. So all its pages count in
        full, with those of the parent's that a fork leaves unmapped, and then its workers' private pages.
        """
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            unmapped = max(0, self._parent_bytes - (self._born_bytes or 0))
            return int(process.memory_info().rss) + unmapped + private_bytes(process.children(recursive=True))
        return 0


def _free_shared_bytes() -> int:
    return shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0


class Room:
    """Lets the frozen rivals hold half of the memory and of /dev/shm, which leaves enough for the one that runs."""

    def __init__(self) -> None:
        self._left_bytes = min(psutil.virtual_memory().available, usable_memory_bytes()) / 2
        self._least_shared_bytes = _free_shared_bytes() / 2

    def admits(self, held_bytes: float) -> bool:
        """Whether a rival that has just had its first turn may keep what it holds."""
        if held_bytes > self._left_bytes or _free_shared_bytes() < self._least_shared_bytes:
            return False
        self._left_bytes -= held_bytes
        return True


def take_turns(
    turns: Mapping[K, Callable[[], Row | None]], going_on: Callable[[dict[K, list[Row]]], Collection[K]], seed: int = 0
) -> dict[K, list[Row]]:
    """Each rival's rows, one per round. A round gives each one turn, in a new order.

    After each round, `going_on` gets the rows of the rivals that are left, and names those that stay. A rival whose
    turn gives None leaves too.
    """
    chance, rows, left = random.Random(seed), {key: list[Row]() for key in turns}, list(turns)
    while left:
        for key in chance.sample(left, len(left)):
            if (row := turns[key]()) is None:
                left.remove(key)
            else:
                rows[key].append(row)
        staying = going_on({key: rows[key] for key in left}) if left else ()
        left = [key for key in left if key in staying]
    return rows
