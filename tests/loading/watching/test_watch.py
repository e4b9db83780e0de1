"""Time is simulated, so every expected figure follows from the durations by hand."""

import gc
import json
import pickle
import re
import subprocess
import sys
import weakref
from collections.abc import Iterator, Sized
from inspect import getattr_static
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from torch.utils.data import DataLoader, DistributedSampler

import feedbench
from feedbench.errors import UserError
from feedbench.loading.watching.log import is_watch_log, read_watch_log

BATCH = np.zeros((8, 3, 2, 2))


class Machine:
    """A host, and the part of torch.cuda that watch uses: GPU 1 works through its queue in order."""

    def __init__(self):
        self.now = self.gpu_done = 100.0
        self.uses_gpu = False

    def spend(self, seconds):
        self.now += seconds

    def launch(self, seconds):
        self.gpu_done = max(self.gpu_done, self.now) + seconds

    def is_initialized(self):
        return self.uses_gpu

    def device_count(self):
        return 2

    def memory_allocated(self, index):
        return 1000 * index

    def current_stream(self, index):
        return index

    def Event(self, enable_timing):
        def record(stream):
            event.at = max(self.now, self.gpu_done) if stream == 1 else self.now

        def elapsed_time(end):
            assert all([enable_timing, event.query(), end.query()]), "CUDA raises an error here"
            return 1000 * (end.at - event.at)

        event = SimpleNamespace(record=record, query=lambda: event.at <= self.now, elapsed_time=elapsed_time)
        return event

    def batches(self, count, wait_s, batch=BATCH):
        for number in range(count):
            self.spend(wait_s if number else 5)
            yield batch


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    clock = SimpleNamespace(perf_counter=lambda: machine.now, time=lambda: machine.now)
    for module in ("clocks", "meter"):
        monkeypatch.setattr(f"feedbench.loading.watching.{module}.time", clock)
    monkeypatch.setattr("feedbench.loading.watching.clocks.sys", SimpleNamespace(modules={"torch.cuda": machine}))
    return machine


def train(machine, loader, step_s):
    for number, _ in enumerate(loader):
        machine.spend(step_s if number > 1 else 9)


def figures(loader):
    return [loader.summary()[key] for key in ("wait_share", "samples_per_s", "demand_samples_per_s")]


def test_the_wait_is_measured_without_the_slow_start(machine, capsys):
    loader = feedbench.watch(machine.batches(40, 0.001))
    train(machine, loader, 0.003)
    assert figures(loader) == pytest.approx([0.25, 2000, 8 / 0.003])
    assert capsys.readouterr().err == (
        "feedbench.watch: waited for data 25% of the time; fed, this loop would do 2,667 samples/s (now 2,000).\n"
    )


@pytest.mark.parametrize(
    ("wait_s", "synchronises", "share"),
    [(0.06, False, 0), (0.39, False, 1 - 0.1 / 0.4), (0.06, True, 0.06 / 0.16)],
    ids=["the host waits behind a busy GPU", "the GPU runs dry", "loss.item() exposes the wait"],
)
def test_only_an_idle_gpu_counts_as_waiting(machine, wait_s, synchronises, share):
    loader = feedbench.watch(machine.batches(100, wait_s))
    for _ in loader:
        machine.uses_gpu = True
        machine.launch(0.1)
        machine.spend(0.01)
        machine.now = machine.gpu_done if synchronises else machine.now
    assert figures(loader) == pytest.approx([share, 80 * (1 - share), 80])
    assert loader.summary()["device"] == "cuda"


def test_batches_that_pile_up_at_the_start_or_come_in_bursts_do_not_hide_a_shortage(machine):
    class Prefetching:
        num_workers, prefetch_factor = 4, 3

        def __iter__(self):
            yield from [BATCH] * 12
            for _ in range(3):
                machine.spend(1.2)
                yield from [BATCH] * 4

    loader = feedbench.watch(Prefetching())
    train(machine, loader, 0.1)
    assert loader.summary()["wait_share"] == pytest.approx(0.75)


class Epochs:
    """Each batch comes after its own wait, in every epoch."""

    def __init__(self, machine, waits):
        self.machine, self.waits = machine, waits

    def __len__(self):
        return len(self.waits)

    def __iter__(self):
        for wait_s in self.waits:
            self.machine.spend(wait_s)
            yield BATCH


SHORT = {"three": [4, 0, 2], "six": [6, 0, 2, 0, 2, 0], "one": [3]}


@pytest.mark.parametrize("epochs", [1, 4])
@pytest.mark.parametrize("waits", SHORT.values(), ids=SHORT)
def test_the_wait_for_the_first_batch_counts_in_short_epochs(machine, waits, epochs):
    loader = feedbench.watch(Epochs(machine, waits))
    for _ in range(epochs):
        for _ in loader:
            machine.spend(1)
    assert loader.summary()["wait_share"] == pytest.approx(sum(waits) / (sum(waits) + len(waits)))


def test_a_slow_first_step_does_not_count_in_a_short_epoch_either(machine):
    loader = feedbench.watch(Epochs(machine, SHORT["six"]))
    train(machine, loader, 1)
    assert figures(loader) == pytest.approx([10 / 16, 3, 8])


def test_a_loop_that_leaves_each_epoch_at_its_last_batch_is_measured_alike(machine):
    loader = feedbench.watch(Epochs(machine, SHORT["three"]))
    for _ in range(4):
        batches = iter(loader)
        machine.spend(50)
        for _ in islice(batches, 3):
            machine.spend(1)
        machine.spend(70)
        del batches
    assert figures(loader) == pytest.approx([6 / 9, 24 / 9, 8])


def test_a_loader_that_is_watched_anew_in_each_epoch_starts_up_only_once(machine, capsys):
    loader = Epochs(machine, [30] + [0] * 29)
    for _ in range(2):
        for _ in feedbench.watch(loader):
            machine.spend(1)
    assert re.findall(r"data (\d+)%", capsys.readouterr().err) == ["0", "50"]


def test_late_stalls_are_set_against_the_fed_stretch_before_them(machine):
    loader = feedbench.watch(Epochs(machine, [0] * 110 + [0.45] * 200))
    train(machine, loader, 1)
    assert loader.summary()["wait_share"] == pytest.approx(90 / 390)


def test_looks_leave_no_trace(machine, capsys):
    loader = feedbench.watch(Epochs(machine, [9] + [1] * 19))
    for epoch in range(2):
        kept = iter(loader)
        for _ in range(12):
            next(iter(loader))
        next(kept)
        machine.spend(1000)
        for number, _ in enumerate(loader):
            machine.spend(3 if epoch or number else 500)
    assert (loader.summary()["steps"], loader.summary()["wait_share"]) == (30, pytest.approx(38 / 128))
    assert capsys.readouterr().err.count("\n") == 2


def test_a_loop_that_stops_within_its_start_up_gets_no_figure(machine, capsys):
    loader = feedbench.watch(Epochs(machine, [9] + [0] * 99))
    train(machine, islice(loader, 8), 1)
    assert figures(loader) == [None] * 3
    assert "the first 10 steps are start-up" in capsys.readouterr().err


def test_a_short_last_batch_counts_with_its_own_size(machine):
    loader = feedbench.watch(DataLoader(range(10), batch_size=4))
    train(machine, loader, 1)
    assert (loader.summary()["samples"], loader.summary()["batch_size"]) == (10, 4)


def test_a_single_stall_is_not_taken_for_the_start(machine):
    def batches():
        for number in range(104):
            machine.spend(25 * (number == 10))
            yield BATCH

    loader = feedbench.watch(batches())
    train(machine, loader, 1)
    assert loader.summary()["wait_share"] == pytest.approx(25 / (25 + 94))


def test_epochs_add_up_and_their_restarts_are_named(machine, capsys):
    loader = feedbench.watch(Epochs(machine, [5] + [0.1] * 19))
    for step_s in (0.1, 0.5):
        for _ in loader:
            machine.spend(step_s)
    assert loader.summary()["wait_share"] == pytest.approx((1 + 6.9) / (1 + 6.9 + 1 + 10))
    assert capsys.readouterr().err.endswith("Restarting the loader for each epoch took 5 s in all.\n")


def test_a_break_reports_and_leaves_the_rest_of_the_batches(machine, capsys):
    numbers = iter(range(30))
    for number in feedbench.watch(numbers):
        machine.spend(0.5)
        if number == 20:
            break
    assert "would do 2 batches/s" in capsys.readouterr().err
    assert next(numbers) == 21


@pytest.mark.parametrize(
    "batch",
    [
        BATCH,
        (BATCH, np.zeros(8)),
        {"name": ["a"] * 8, "step": np.float32(1), "pixels": BATCH},
        ([BATCH, BATCH], np.zeros(8)),
        (tuple(BATCH), ({},) * 8),
        [{"data": BATCH}],
    ],
    ids=["array", "pair", "dict", "views", "detection", "DALI"],
)
def test_samples_are_counted_in_the_usual_kinds_of_batch(machine, batch):
    loader = feedbench.watch(machine.batches(10, 0, batch))
    train(machine, loader, 1)
    assert loader.summary()["batch_size"] == 8


def test_batches_of_unknown_size_need_batch_size(machine, tmp_path):
    train(machine, feedbench.watch(machine.batches(10, 0, "text"), tmp_path / "log"), 1)
    with pytest.raises(UserError, match="pass it batch_size="):
        read_watch_log(tmp_path / "log")
    train(machine, feedbench.watch(machine.batches(10, 0, "text"), tmp_path / "log", batch_size=5), 1)
    assert read_watch_log(tmp_path / "log").demand_samples_per_s == 5


class Stateful(list):
    def state_dict(self):
        return {"epoch": self.epoch}


def test_it_has_what_the_loader_has_and_no_more():
    loader = feedbench.watch(Stateful([1, 2]))
    loader.epoch = 3
    assert figures(loader) == [None] * 3
    assert (len(loader), loader[1], list(loader), loader.state_dict()) == (2, 2, [1, 2], {"epoch": 3})
    assert getattr_static(loader, "state_dict")
    assert not hasattr(loader, "load_state_dict")
    assert not isinstance(loader, Iterator)
    assert pickle.loads(pickle.dumps(loader)).state_dict() == {"epoch": 3}
    stream = feedbench.watch(iter("ab"))
    assert not isinstance(stream, Sized)
    assert [next(stream, None) for _ in range(3)] == ["a", "b", None]


def test_the_loaders_own_error_reaches_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(feedbench.watch(1 / number for number in range(9, -1, -1)))


def test_a_killed_job_leaves_a_log_and_the_latest_run_counts(machine, tmp_path):
    log = tmp_path / "steps.json"
    train(machine, feedbench.watch(machine.batches(10, 3), log), 1)
    running = iter(feedbench.watch(machine.batches(100, 1), log))
    for _ in range(40):
        next(running)
        machine.spend(4)
    with log.open("a") as file:
        file.write('{"format": "feedbench.watch", "format_ver')
    assert is_watch_log(log)
    assert read_watch_log(log).wait_share == pytest.approx(0.2)
    del running
    gc.collect()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "line 1: the log has format version 3"),
        ({"step_s": 0}, "line 1: the row is damaged"),
        ({"wait_s": "long"}, "line 1: the row is damaged"),
        ({"format": "other"}, "no line is a whole row"),
    ],
)
def test_a_log_that_cannot_be_used_says_why(machine, tmp_path, change, message):
    log = tmp_path / "steps.json"
    train(machine, feedbench.watch(machine.batches(10, 0), log), 1)
    log.write_text(json.dumps(json.loads(log.read_text()) | change))
    with pytest.raises(UserError, match=message):
        read_watch_log(log)


def test_a_log_that_fails_later_does_not_end_the_loop(machine, tmp_path, capsys):
    loader = feedbench.watch(machine.batches(10, 0), tmp_path / "log")
    (tmp_path / "log").unlink()
    (tmp_path / "log").mkdir()
    train(machine, loader, 1)
    assert "cannot be written" in capsys.readouterr().err


def test_an_unfinished_loop_reports_at_exit_and_torch_is_not_imported():
    code = """
import sys, feedbench
loader = feedbench.watch(iter(range(99)))
for _ in range(20):
    next(loader)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("feedbench.watch: waited for data")
    assert done.stderr.count("\n") == 1


def test_a_dataloader_stays_one_and_is_watched_when_it_is_rebuilt(machine):
    loader = feedbench.watch(DataLoader(range(8), batch_size=2))
    assert isinstance(loader, DataLoader)
    assert isinstance(pickle.loads(pickle.dumps(loader)), DataLoader)
    sampler = DistributedSampler(loader.dataset, 2, 1, shuffle=False)
    rebuilt, seen = type(loader)(vars(loader)["dataset"], batch_size=2, sampler=sampler), []
    for batch in rebuilt:
        machine.spend(1)
        seen += batch.tolist()
    assert (seen, loader.summary()["samples"]) == ([1, 3, 5, 7], 4)


@pytest.mark.parametrize("steps", [1, 3, 9])
def test_a_dropped_loader_is_freed_at_once_with_its_workers(steps):
    gc.disable()
    try:
        plain = DataLoader(range(4), num_workers=1, persistent_workers=True)
        loader = feedbench.watch(plain)
        list(islice(loader, steps))
        alive, (worker,) = weakref.ref(plain), plain._iterator._workers
        del plain, loader
        assert (alive(), worker.is_alive()) == (None, False)
    finally:
        gc.enable()


def test_a_log_of_version_1_is_read(tmp_path):
    row = {"format": "feedbench.watch", "format_version": 1, "steps": 10, "samples": 640, "batch_size": 64}
    times = {"step_s": 2.0, "wait_s": 6.0, "restart_s": 7.0, "started": 1.0, "ended": 9.0}
    place = {"device": "cpu", "rank": 0, "world_size": 1, "workers": 4, "cores": 8}
    (tmp_path / "log").write_text(json.dumps(row | times | place))
    found = read_watch_log(tmp_path / "log")
    assert (found.wait_share, found.demand_samples_per_s, found.batch_size) == (0.75, 320, 64)


RANKS = """
import os, sys, types
import torch.distributed as dist
import feedbench
from feedbench.loading.watching import clocks

rank, now = int(os.fork() == 0), [0.0]
clocks.time = types.SimpleNamespace(perf_counter=lambda: now[0])
dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)

def batches():
    for _ in range(20):
        now[0] += 3 * rank
        yield None

if rank == 0:
    for _ in feedbench.watch(range(20)):
        now[0] += 1
for _ in feedbench.watch(batches(), f"{sys.argv[1]}/steps.json", batch_size=4):
    dist.barrier()
    now[0] += 4 - 3 * rank
dist.barrier()
dist.destroy_process_group()
if rank == 0:
    os.wait()
"""


def test_the_slowest_rank_speaks_for_the_job(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    done = subprocess.run([sys.executable, "-c", RANKS, tmp_path], capture_output=True, text=True, check=True)
    alone, together = (line for line in done.stderr.splitlines() if line.startswith("feedbench.watch"))
    assert "rank 0 waited for data 0%" in alone
    assert "rank 1, the slowest of 2, waited for data 75% of the time; fed, this loop would do 4 samples/s" in together
    job = read_watch_log(tmp_path / "steps.json")
    assert (job.rank, job.world_size, job.demand_samples_per_s) == (1, 2, 4)
