"""The clocks of warm turns, on an engine whose time is made up."""

from itertools import chain, count, cycle, repeat
from types import SimpleNamespace

import pytest

from feedbench.loading.engines.protocol import Settings
from feedbench.measuring.intervals import rate_of
from feedbench.studies.loaders import timing
from feedbench.studies.loaders.trial import Turn

BATCH_SIZE, BUFFERS, BATCH_S = 64, 5, 0.025


def finished(step):
    while True:
        try:
            next(step)
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize("first_use_s", [BATCH_S, 0.12, 3.0])
def test_the_first_use_of_each_buffer_stays_off_the_clock_however_long_it_takes(monkeypatch, first_use_s):
    """FFCV's scratch buffers are so large that their first use takes several times as long as a later one."""
    spent = []
    monkeypatch.setattr(timing, "running_s", lambda: sum(spent))

    def epoch(number, cycles):
        for seconds in chain(repeat(first_use_s, BUFFERS), repeat(BATCH_S)):
            spent.append(seconds)
            yield SimpleNamespace(images=None, labels=range(BATCH_SIZE))

    settings = Settings(BATCH_SIZE, workers=2)
    engine = SimpleNamespace(settings=settings, count=250, in_flight=BUFFERS - 1, start=lambda: None, epoch=epoch)
    stream = timing.Stream(engine, Turn(0.1, prefetches=0))

    assert finished(stream.start()) == first_use_s
    assert finished(stream.take_turn())["samples_per_s"] == pytest.approx(BATCH_SIZE / BATCH_S)


@pytest.mark.parametrize(
    "waits", [[0.2], [0] * 9 + [0.3], [0.3, 0, 0, 0, 0, 0, 0], [0]], ids=["always", "a stall", "more stalls", "never"]
)
@pytest.mark.parametrize("turn_s", [0.01, 0.1])
def test_a_wait_that_goes_on_while_the_loader_is_frozen_does_not_flatter_it(monkeypatch, waits, turn_s):
    """One worker waits, and then computes for 25 ms. The wait for the next batch has begun when it is frozen."""
    spent, state = [], SimpleNamespace(frozen=False)
    monkeypatch.setattr(timing, "running_s", lambda: sum(spent) + 1e-9 * next(ticks))
    monkeypatch.setattr(timing.TreeClock, "running", lambda _: not waits[len(spent) % len(waits)])
    ticks = count()

    def epoch(number, cycles):
        for wait_s in cycle(waits):
            spent.append(BATCH_S + wait_s * (not state.frozen))
            state.frozen = False
            yield SimpleNamespace(images=None, labels=range(BATCH_SIZE))

    engine = SimpleNamespace(settings=Settings(BATCH_SIZE, 1), count=250, in_flight=2, start=lambda: None, epoch=epoch)
    stream, rows = timing.Stream(engine, Turn(turn_s), may_wait=True), []
    finished(stream.start())
    for _ in range(140):
        rows.append(finished(stream.take_turn()))
        state.frozen = True
    assert rate_of(rows).median == pytest.approx(BATCH_SIZE / (BATCH_S + sum(waits) / len(waits)), rel=0.05)
