from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from feedbench.errors import UserError
from feedbench.studies.training.sweep import find_largest, sweep


def largest(memory_bytes, longest_step_s=None, fails_from=None):
    """On an imagined device where a sample takes 10 bytes and 10 ms."""

    def measure(size):
        yield None
        if 100 + 10 * size > memory_bytes or size >= (fails_from or 1e9):
            return {"status": "out of memory"}
        return {"status": "ok", "peak_memory_bytes": 100 + 10 * size, "step_time_s": 0.01 * size}

    search = find_largest(measure, memory_bytes, longest_step_s, at_least=8)
    try:
        while True:
            next(search)
    except StopIteration as end:
        return end.value


def test_the_sweep_reaches_up_to_a_nearly_full_device():
    assert largest(10_000) == (8500 - 100) // 10


def test_the_sweep_closes_in_on_an_early_failure():
    assert 300 / 1.3 <= largest(10_000, fails_from=300) < 300
    assert [largest(10_000, fails_from=size) for size in (1, 2)] == [0, 1]


def test_the_sweep_stops_at_slow_steps_but_keeps_room_for_a_fit():
    assert [largest(10_000, seconds) for seconds in (0.5, 0.001)] == [50, 8]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused_before_anything_is_measured(brief):
    with pytest.raises(UserError, match=r"training\.device is cuda, but"):
        next(sweep(replace(brief, device="cuda")))


def test_where_forking_is_unsafe_a_point_gets_a_new_interpreter(brief, monkeypatch):
    monkeypatch.setattr("feedbench.studies.training.sweep.sys", SimpleNamespace(platform="darwin"))
    (row,) = (message["row"] for message in sweep(brief) if message and "row" in message)
    assert (row["status"], row["batch_size"], row["steps"]) == ("ok", 2, 3)
