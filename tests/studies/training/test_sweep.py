import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from feedbench.errors import UserError
from feedbench.studies.training.sweep import Sweep, find_largest, sweep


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


def test_where_forking_is_unsafe_a_method_gets_a_new_interpreter(brief, monkeypatch):
    monkeypatch.setattr("feedbench.measuring.processes.sys", SimpleNamespace(**vars(sys) | {"platform": "darwin"}))
    (row,) = (message["row"] for message in sweep(brief) if message and "row" in message)
    assert (row["status"], row["batch_size"], row["steps"]) == ("ok", 2, 1)


def imagined(monkeypatch, settings, device="cpu", slower=1.0):
    """The turns, and the most processes that lived at once. A method saves nothing, and its steps are bent by 4%."""
    alive, most = set(), [0]

    class Player:
        def __init__(self, make, timeout_s):
            self.method = make.args[2]
            alive.add(self)
            most[0] = max(most[0], len(alive))

        def ask(self, _, step, size, *seconds):
            factor = (1 if self.method == "baseline" else slower) * (1.04 if size in (4, 16) else 1)
            return {"status": "ok", "step_time_s": factor * (size + 5), "peak_memory_bytes": 10**6 * size}

        def memory_bytes(self):
            return 0

        def end(self):
            alive.remove(self)

    monkeypatch.setattr("feedbench.studies.training.sweep.Player", Player)
    settings = replace(settings, methods=["baseline", "swap"], batch_sizes=[2, 4, 8, 16, 32], repeats=2, most_repeats=4)
    return [message["row"] for message in Sweep(settings, device, None).run() if message], most[0]


@pytest.mark.parametrize(("slower", "rounds"), [(2, 2), (1, 4)], ids=["decided", "undecided"])
def test_each_round_has_every_point_and_only_an_open_verdict_gets_more(brief, monkeypatch, slower, rounds):
    rows, _ = imagined(monkeypatch, brief, slower=slower)
    assert [row["repeat"] for row in rows] == [number for number in range(rounds) for _ in range(10)]
    orders = [[(row["method"], row["batch_size"]) for row in rows[at : at + 10]] for at in (0, 10)]
    assert (len(set(orders[0])), set(orders[0])) == (10, set(orders[1]))
    assert orders[0] != orders[1]


def test_a_gpu_holds_one_method_at_a_time_there_and_back(brief, monkeypatch):
    rows, most = imagined(monkeypatch, brief, "cuda")
    assert ([row["method"] for row in rows], most) == (["baseline"] * 5 + ["swap"] * 10 + ["baseline"] * 5, 1)
