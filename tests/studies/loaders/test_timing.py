"""The clocks of warm turns, on an engine whose time is made up."""

from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from feedbench.loading.engines.protocol import Settings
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
