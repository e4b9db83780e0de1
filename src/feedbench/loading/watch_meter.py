"""Splits the time of a loop into its steps and its waits for data, and reports both."""

import atexit
import math
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from feedbench.errors import one_line
from feedbench.loading.batch_sizes import samples_in
from feedbench.loading.recorder import Recorder
from feedbench.loading.watch_clocks import Clock, loop_clock
from feedbench.loading.watch_log import Watched, slowest
from feedbench.loading.watch_ranks import Meeting, misses_its_sampler, rank_and_world_size
from feedbench.measuring.hardware import usable_cores

# cuDNN tunes and torch.compile compiles in the first step, and DDP rebuilds its buckets in the second.
_SLOW_STEPS = 3
_SETTLE_STEPS = 16
_LOG_EVERY_S = 30
# Taking over a batch that is ready costs time too, but less than this share.
_STARVED_FROM = 0.1


class _Step(NamedTuple):
    """Marks of a clock: a batch came, the loop asked for the next, and that came."""

    began: Any
    asked: Any
    arrived: Any
    samples: int


class _Totals(NamedTuple):
    steps: int = 0
    samples: int = 0
    step_s: float = 0.0
    wait_s: float = 0.0

    @property
    def wait_share(self) -> float:
        return self.wait_s / (self.step_s + self.wait_s or 1)

    def plus(self, other: "_Totals", sign: int = 1) -> "_Totals":
        return _Totals._make(own + sign * others for own, others in zip(self, other, strict=True))


def _whole_attribute(loader: Any, *names: str) -> int | None:
    return next((value for name in names if type(value := getattr(loader, name, None)) is int), None)


def _say(text: str) -> None:
    print(f"feedbench.watch: {text}", file=sys.stderr, flush=True)


class Meter:
    def __init__(self, loader: Any, log: str | os.PathLike[str] | None, batch_size: int | None, name: str) -> None:
        self.loader, self.log, self.batch_size, self.name = loader, log, batch_size, name
        self._recorder = None if log is None else Recorder(log)
        self._workers, self._cores = _whole_attribute(loader, "num_workers", "workers"), usable_cores()
        self._pending: deque[tuple[Clock, list[_Step]]] = deque()
        self._totals = self._until_starved = _Totals()
        self._epochs, self._restart_s = 0, 0.0
        self._device, self._ranks = "cpu", (0, 1)
        self._started = self._logged = time.time()

    def epoch(self, batches: Iterator[Any], since: float) -> Iterator[Any]:
        """Yields the batches and reports at their end, at a `break`, or when Python exits."""
        self._epochs += 1
        self._ranks, process = rank_and_world_size(), os.getpid()
        if self._epochs == 1 and self._ranks[1] > 1 and misses_its_sampler(self.loader):
            _say(
                "warning: every rank may get the same samples, since Lightning and Accelerate cannot split a watched "
                "DataLoader. Give it a DistributedSampler, or wrap what Accelerate's prepare returns."
            )
        meetings = [Meeting(f"{self.name}/{self._epochs}")]

        def finish() -> None:
            atexit.unregister(finish)
            # A forked worker inherits this loop, and may collect it as garbage.
            if meetings and os.getpid() == process:
                self._report(meetings.pop())

        atexit.register(finish)
        try:
            for number, batch in enumerate(islice(batches, self._start_up_steps())):
                if number == 0 and self._epochs > 1:
                    self._restart_s += time.perf_counter() - since
                yield batch
            yield from self._timed(batches)
        finally:
            finish()

    def _length(self) -> float:
        with suppress(TypeError, NotImplementedError):
            return len(self.loader)
        return math.inf

    def _within_epoch(self, steps: int) -> int:
        return int(min(steps, max(1.0, self._length() / 3)))

    def _ahead(self) -> int:
        return self._within_epoch((self._workers or 0) * (_whole_attribute(self.loader, "prefetch_factor") or 2))

    def _start_up_steps(self) -> int:
        """The slow first steps, and the batches that the workers pile up meanwhile, which would hide a shortage."""
        return max(self._within_epoch(_SLOW_STEPS), self._ahead())

    def _turn_steps(self) -> int:
        """Workers deliver in turn and nearly at once, so only whole turns give a true rate."""
        return max(1, int(min(self._workers or 1, self._length() / 3 - 1)))

    def _timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        """A step counts once the next batch has come. The last, which may be short or end in validation, never does."""
        # The last batches come early, because the workers no longer start on others.
        steady = self._length() - self._start_up_steps() - self._ahead()
        clock, size = loop_clock(), self.batch_size or _whole_attribute(self.loader, "batch_size")
        # A DataLoader says 1 unless told otherwise, also where its dataset or collate_fn makes the batches.
        size = None if size == 1 and not self.batch_size else size
        began, asked, samples = None, None, 0
        turn, turn_steps = list[_Step](), self._turn_steps()
        for number, batch in enumerate(batches):
            arrived = clock.mark()
            if 0 < number < steady:
                turn.append(_Step(began, asked, arrived, samples))
                if len(turn) == turn_steps:
                    self._pending.append((clock, turn))
                    turn = []
                if number % _SETTLE_STEPS == 0:
                    self._settle()
                    if time.time() - self._logged > _LOG_EVERY_S:
                        self._write(self.watched())
            began, samples = arrived, size or samples_in(batch) or 0
            yield batch
            asked = clock.mark()

    def _settle(self) -> None:
        """Adds up the turns that the device has finished."""
        while self._pending:
            clock, turn = self._pending[0]
            if not clock.passed(turn[-1].arrived):
                break
            self._pending.popleft()
            wait_s = sum(clock.seconds(step.asked, step.arrived) for step in turn)
            step_s = sum(clock.seconds(step.began, step.asked) for step in turn)
            added = _Totals(len(turn), sum(step.samples for step in turn), step_s, wait_s)
            self._totals, self._device = self._totals.plus(added), clock.device
            if not self._until_starved.steps and added.wait_share >= _STARVED_FROM:
                self._until_starved = self._totals

    def watched(self) -> Watched | None:
        self._settle()
        # A loop that is only a little starved lives off the pile for many steps. Its first real wait shows the end.
        totals, later = self._totals, self._totals.plus(self._until_starved, -1)
        if 3 * later.steps >= totals.steps and later.wait_share > totals.wait_share:
            totals = later
        if totals.step_s <= 0:
            return None
        return Watched(
            steps=totals.steps,
            samples=totals.samples or None,
            step_s=totals.step_s,
            wait_s=totals.wait_s,
            restart_s=self._restart_s,
            device=self._device,
            rank=self._ranks[0],
            world_size=self._ranks[1],
            workers=self._workers,
            cores=self._cores,
            started=self._started,
            ended=time.time(),
        )

    def _write(self, watched: Watched | None) -> None:
        self._logged = time.time()
        if watched and self._recorder:
            try:
                self._recorder.record(**watched.row())
            except OSError as error:  # A full disk must not end the training.
                _say(f"{self._recorder.path} cannot be written ({one_line(error)}); the loop goes on.")

    def _report(self, meeting: Meeting) -> None:
        own = self.watched()
        self._write(own)
        if ranks := meeting.leave(own):
            worst = slowest(ranks)
            who = f"rank {worst.rank}{f', the slowest of {len(ranks)},' * (len(ranks) > 1)} " * (worst.world_size > 1)
            _say(who + worst.sentence())
        elif ranks is not None:
            least = self._start_up_steps() + self._turn_steps() + 1
            _say(f"nothing is measured yet; an epoch must run for at least {least} batches.")
