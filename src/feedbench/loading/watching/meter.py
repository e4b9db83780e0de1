"""Splits the time of a loop into its steps and its waits for data, and reports both.

Every wait and every step counts, but for the job's start-up.
"""

import atexit
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from feedbench.errors import one_line
from feedbench.loading.watching.batch_sizes import samples_in
from feedbench.loading.watching.clocks import Clock, loop_clock
from feedbench.loading.watching.log import Watched, slowest
from feedbench.loading.watching.ranks import Meeting, rank_and_world_size
from feedbench.loading.watching.recorder import Recorder
from feedbench.measuring.hardware import usable_cores

# cuDNN tunes, torch.compile compiles and DDP rebuilds its buckets in the first steps. Meanwhile batches pile up.
_START_UP_STEPS = 10
_SETTLE_SPANS = 32
_LOG_EVERY_S = 30
_END = object()
_PAST_AN_EPOCH = WeakValueDictionary[int, Any]()
"""Loaders by their id, so that a loop which calls `watch` anew in each epoch starts up only once."""


class _Span(NamedTuple):
    """The time between two marks of a clock. `samples` is given where the span ends with a batch."""

    kind: Literal["step", "wait", "restart"]
    clock: Clock
    start: Any
    end: Any
    samples: int | None = None


@dataclass
class _Totals:
    steps: int = 0
    samples: int = 0
    wait_s: float = 0.0
    restart_s: float = 0.0
    timed_steps: int = 0
    timed_s: float = 0.0

    def add(self, span: _Span, seconds: float) -> None:
        if span.kind == "step":
            self.timed_steps += 1
            self.timed_s += seconds
        else:
            self.wait_s += seconds
            self.restart_s += seconds * (span.kind == "restart")
        if span.samples is not None:
            self.steps += 1
            self.samples += span.samples

    @property
    def step_s(self) -> float:
        """A step that ends unseen, at a `break` or at the end of an epoch under Lightning, counts as the mean."""
        return self.steps * self.timed_s / (self.timed_steps or 1)


@dataclass
class _StartUp(_Totals):
    """Where these steps count at all, each counts as their median, since some are far slower than any later one."""

    step_times: list[float] = field(default_factory=list)

    def add(self, span: _Span, seconds: float) -> None:
        super().add(span, seconds)
        if span.kind == "step":
            self.step_times.append(seconds)

    @property
    def step_s(self) -> float:
        return self.steps * statistics.median(self.step_times or [0])


def _whole_attribute(loader: Any, *names: str) -> int | None:
    return next((value for name in names if type(value := getattr(loader, name, None)) is int), None)


def _length(loader: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(loader)
    return None


def _say(text: str) -> None:
    print(f"feedbench.watch: {text}", file=sys.stderr, flush=True)


class Meter:
    """Holds no loader, so that one which the loop has dropped is freed at once, with its workers."""

    def __init__(self, log: str | os.PathLike[str] | None, batch_size: int | None, name: str) -> None:
        self.log, self.batch_size, self.name = log, batch_size, name
        self._recorder = None if log is None else Recorder(log)
        self._pending = deque[tuple[_Totals, _Span]]()
        self._start_up, self._later = _StartUp(), _Totals()
        self._start_up_steps, self._started_up, self._steps_seen = _START_UP_STEPS, False, 0
        self._epochs, self._had_whole_epoch, self._was_watched_before = 0, False, False
        self._workers: int | None = None
        self._full_size: int | None = None
        self._device, self._ranks, self._cores = "cpu", (0, 1), usable_cores()
        self._started = self._logged = time.time()

    def epoch(self, loader: Any, start: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
        """Yields the batches and reports at their end, at a `break`, or when Python exits."""
        clock = loop_clock()
        asked = clock.mark()
        batches = start(loader)
        # Apart from the first batch's wait, since Lightning does other work between the two.
        return self._timed(loader, batches, _Span("restart", clock, asked, clock.mark()))

    def _timed(self, loader: Any, batches: Iterator[Any], starting: _Span) -> Iterator[Any]:
        clock = starting.clock
        asked = clock.mark()
        if (batch := next(batches, _END)) is _END:
            return
        arrived, samples_of = clock.mark(), self._counter(loader, batch)
        first_wait = _Span("restart", clock, asked, arrived, samples_of(batch))
        yield batch
        # Only now is it a loop. A look, as `next(iter(loader))` takes one, never gets here and leaves no trace.
        first_step = _Span("step", clock, arrived, clock.mark())
        meeting = self._begin(loader, first_wait.samples)
        totals, count, ended = self._next_totals(), 1, False
        self._pending.extend((totals, span) for span in (starting, first_wait, first_step))
        try:
            while True:
                if count == 1 or totals is self._start_up:
                    clock = loop_clock()  # The loop may have taken to a GPU by now.
                    asked = clock.mark()
                batch = next(batches, _END)
                arrived = clock.mark()
                if ended := batch is _END:
                    # A DataLoader ends its workers here.
                    self._pending.append((totals, _Span("restart", clock, asked, arrived)))
                    return
                totals, count = self._next_totals(), count + 1
                self._pending.append((totals, _Span("wait", clock, asked, arrived, samples_of(batch))))
                if len(self._pending) >= _SETTLE_SPANS or time.time() - self._logged > _LOG_EVERY_S:
                    self._catch_up()
                yield batch
                asked = clock.mark()
                self._pending.append((totals, _Span("step", clock, arrived, asked)))
        finally:
            if ended or count == _length(loader):
                self._started_up = self._had_whole_epoch = True
                with suppress(TypeError):  # A list cannot be referred to weakly.
                    _PAST_AN_EPOCH[id(loader)] = loader
            _finish(meeting)

    def _counter(self, loader: Any, first_batch: Any) -> Callable[[Any], int]:
        """The batches' own lengths, which show a short last one, unless they contradict the stated size."""
        stated = _whole_attribute(loader, "batch_size")
        # A DataLoader says 1 unless told otherwise, also where its dataset or collate_fn makes the batches.
        size = self.batch_size or (None if stated == 1 else stated)
        if size and samples_in(first_batch) != size:
            return lambda _: size
        return lambda batch: samples_in(batch) or 0

    def _begin(self, loader: Any, batch_size: int | None) -> Meeting:
        self._epochs += 1
        self._ranks, self._workers = rank_and_world_size(), _whole_attribute(loader, "num_workers", "workers")
        self._full_size = batch_size or None
        if not self._started_up:
            prefetched = (self._workers or 0) * (_whole_attribute(loader, "prefetch_factor") or 2)
            self._start_up, self._start_up_steps = _StartUp(), max(_START_UP_STEPS, prefetched)
            self._was_watched_before = _PAST_AN_EPOCH.get(id(loader)) is loader
        meeting = Meeting(f"{self.name}/{self._epochs}")
        _UNFINISHED[meeting] = self
        return meeting

    def _next_totals(self) -> _Totals:
        self._steps_seen += 1
        self._started_up |= self._steps_seen > self._start_up_steps
        return self._later if self._started_up else self._start_up

    def _catch_up(self) -> None:
        self._settle()
        if time.time() - self._logged > _LOG_EVERY_S:
            self._write(self.watched())

    def _settle(self) -> None:
        """Adds up the spans that the device has finished."""
        while self._pending:
            totals, span = self._pending[0]
            if not span.clock.passed(span.end):
                break
            self._pending.popleft()
            totals.add(span, span.clock.seconds(span.start, span.end))
            self._device = span.clock.device

    def watched(self) -> Watched | None:
        self._settle()
        parts = [self._later] if self._later.timed_steps else []
        # A first epoch that is over within the start-up is all that there is to go by.
        if self._was_watched_before or (self._had_whole_epoch and not parts):
            parts.append(self._start_up)
        step_s = sum(part.step_s for part in parts)
        if step_s <= 0:
            return None
        return Watched(
            steps=sum(part.steps for part in parts),
            samples=sum(part.samples for part in parts) or None,
            batch_size=self._full_size,
            step_s=step_s,
            wait_s=sum(part.wait_s for part in parts),
            restart_s=sum(part.restart_s for part in parts),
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

    def report(self, meeting: Meeting) -> None:
        own = self.watched()
        self._write(own)
        if ranks := meeting.leave(own):
            worst = slowest(ranks)
            who = f"rank {worst.rank}{f', the slowest of {len(ranks)},' * (len(ranks) > 1)} " * (worst.world_size > 1)
            _say(who + worst.sentence())
        elif ranks is not None:
            _say(f"nothing is measured yet, since the first {self._start_up_steps} steps are start-up.")


_UNFINISHED: dict[Meeting, Meter] = {}
"""The epochs that have yet to report."""


def _finish(meeting: Meeting) -> None:
    if meter := _UNFINISHED.pop(meeting, None):
        meter.report(meeting)


@atexit.register
def _finish_all() -> None:
    for meeting in list(_UNFINISHED):
        _finish(meeting)


# A forked worker inherits the loop, and may collect it as garbage.
os.register_at_fork(after_in_child=_UNFINISHED.clear)
