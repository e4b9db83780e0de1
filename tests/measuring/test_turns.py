import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from measuring.subjects import Counter
from measuring.test_processes import all_end

from feedbench.measuring.turns import Player, Room, take_turns

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


def all_frozen(pids):
    for _ in range(400):
        if all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids):
            return True
        time.sleep(0.05)
    return False


def test_a_player_and_its_worker_are_frozen_between_steps_and_its_clock_stands_still():
    with Player(Counter, timeout_s=60) as player:
        pids, started = player.ask("pids"), time.perf_counter()
        first = player.ask("clock")
        assert all_frozen(pids)
        time.sleep(0.3)
        second = player.ask("clock")
        assert 0 < second - first < time.perf_counter() - started - 0.3
    assert all_end(pids)


@pytest.mark.parametrize(("step", "status"), [("fail", "failed: KeyError: 'a'"), ("hang", "hung: no progress for 1 s")])
def test_a_player_that_fails_is_ended_and_answers_no_more(step, status):
    with Player(Counter, timeout_s=1) as player:
        pids = player.ask("pids")
        assert (player.ask(step), player.status, player.ready(), player.ask("pids")) == (None, status, False, None)
        assert all_end(pids)


@pytest.mark.parametrize("hangups", ["SIG_DFL", "SIG_IGN"])
def test_no_frozen_player_outlives_a_killed_parent(hangups):
    parent = (
        "import os, signal, subjects; from feedbench.measuring.turns import Player;"
        f"signal.signal(signal.SIGHUP, signal.{hangups}); players = [Player(subjects.Counter, 60) for _ in range(3)];"
        "print(*(pid for each in players for pid in each.ask('pids')), flush=True); os.kill(os.getpid(), 9)"
    )
    pids = subprocess.run([sys.executable, "-c", parent], cwd=Path(__file__).parent, capture_output=True).stdout.split()
    assert len(pids) == 6
    assert all_end(list(map(int, pids)))


def test_memory_counts_the_imports_and_the_worker_and_not_the_rivals():
    with Player(Counter, 60) as alone:
        alone.ask("pids")
        before = alone.memory_bytes()
        with Player(Counter, 60) as rival:
            rival.ask("grow")
            assert alone.memory_bytes() == pytest.approx(before, abs=2**23)
            assert rival.memory_bytes() - before == pytest.approx(2**26, abs=2**23)
    assert before > psutil.Process(os.getpid()).memory_info().rss - 2**23


def test_rounds_are_shuffled_and_a_rival_leaves_when_it_fails_or_is_dropped():
    order = []

    def turn(name):
        order.append(name)
        return None if name == "fails" and order.count(name) == 3 else {"name": name}

    def going_on(rows):
        return [name for name, own in rows.items() if len(own) < (4 if name == "loses" else 12)]

    rows = take_turns({name: lambda name=name: turn(name) for name in ("a", "b", "fails", "loses")}, going_on)
    assert {name: len(own) for name, own in rows.items()} == {"a": 12, "b": 12, "fails": 2, "loses": 4}
    pair = [name for name in order if name in "ab"]
    assert set(zip(pair[::2], pair[1::2], strict=True)) == {("a", "b"), ("b", "a")}


def test_waiting_rivals_get_half_of_the_memory(monkeypatch):
    monkeypatch.setattr("feedbench.measuring.turns.usable_memory_bytes", lambda: 1000)
    room = Room()
    assert [room.admits(size) for size in (300, 300, 200, 1)] == [True, False, True, False]
