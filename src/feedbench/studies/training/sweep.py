"""Chooses the batch sizes, and times every method at each, side by side in shuffled rounds.

Each method has one process, which is frozen between its turns, and which is started again after a failure.
"""

import importlib
import math
import random
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError, one_line
from feedbench.fitting.batch_curves import LEAST_POINTS, fit_memory, fit_step_time
from feedbench.fitting.drift import without_drift
from feedbench.fitting.memory_saving import Throughput, best_throughput, largest_batch, speedup, verdict
from feedbench.importing import quick_imports
from feedbench.measuring.hardware import cpu_model
from feedbench.measuring.processes import quick_process, ran_out_of_memory
from feedbench.measuring.turns import Player, Room
from feedbench.studies.training.memory_limit import be_killed_first, free_memory_bytes, limit_memory
from feedbench.studies.training.settings import ProfileSettings
from feedbench.studies.training.steps import Training
from feedbench.studies.workload.models import choose_device

# Batch normalisation cannot always train on one sample.
_SMALLEST, _LARGEST = 2, 8192
_BUILT_IN_RANGE = (8, 128)
_FULL_SHARE = 0.85
_GROWTH = 4

Row = dict[str, Any]
Measure = Callable[[int], Generator[Row | None, None, Row]]


def spread_sizes(smallest: int, largest: int, count: int) -> list[int]:
    """Even steps in the logarithm. The knee lies among the small sizes, and the decision among the large."""
    return sorted({round(size) for size in np.geomspace(smallest, largest, count)})


def find_largest(
    measure: Measure, memory_bytes: float, longest_step_s: float | None, at_least: int
) -> Generator[Row | None, None, int]:
    """Grows the batch until it nearly fills the memory or, from `at_least` on, takes long enough. 0 if none runs."""
    size, good, bad, earlier = _SMALLEST, 0, _LARGEST + 1, None
    while True:
        row = yield from measure(size)
        if row["status"] == "ok":
            wanted = float(_GROWTH * size)
            if longest_step_s:
                wanted = min(wanted, max(at_least, size * longest_step_s / row["step_time_s"]))
            peak = row["peak_memory_bytes"]
            if earlier is not None and peak > earlier:
                wanted = min(wanted, size + (_FULL_SHARE * memory_bytes - peak) * (size - good) / (peak - earlier))
            good, earlier = size, peak
            size = min(int(wanted), _LARGEST)
        elif ran_out_of_memory(row["status"]):
            bad = size
        else:
            return good
        if size >= bad:
            size = (good + bad) // 2
        if size <= good * 1.15:
            return good


class _Subject:
    """What a method's process plays. It builds the model in its first step, so that a refusal can be an answer."""

    def __init__(self, settings: ProfileSettings, device: str, method: str, threads: int) -> None:
        be_killed_first()
        if device == "cpu" and sys.platform == "linux":
            limit_memory()
        torch.set_num_threads(threads)
        self._build = partial(Training, settings, device, method)
        self._training: Training | None = None

    def do(self, step: str, *arguments: Any) -> Generator[None, None, Row]:
        try:
            self._training = self._training or self._build()
            return {"status": "ok", **(yield from getattr(self._training, step)(*arguments))}
        except UserError as error:
            return {"status": one_line(error), "refused": True}


def _ends_the_method(row: Row) -> bool:
    """Whether a larger batch would fail too."""
    return bool(row.get("refused") or ran_out_of_memory(row["status"]) or row["status"].startswith("hung"))


def _best(sizes: np.ndarray, seconds: np.ndarray, peaks: np.ndarray, budget_bytes: float | None) -> Throughput | None:
    batches = np.unique(sizes)
    if len(batches) < LEAST_POINTS:
        return None
    times, memory = (np.array([np.median(each[sizes == size]) for size in batches]) for each in (seconds, peaks))
    limit = largest_batch(fit_memory(batches, memory).best, budget_bytes, batches[-1], None)
    return best_throughput(fit_step_time(batches, times).best, limit.batch)


def _has_open_verdict(timed: list[Row], budget_bytes: float | None) -> bool:
    """Whether the turns so far leave it open if some method pays."""
    columns = ("method", "batch_size", "repeat", "step_time_s", "peak_memory_bytes")
    methods, sizes, rounds, seconds, peaks = (np.array([row[column] for row in timed]) for column in columns)
    seconds = without_drift([f"{row['method']} {row['batch_size']}" for row in timed], rounds, seconds)
    best = {
        method: _best(sizes[own], seconds[own], peaks[own], budget_bytes)
        for method, own in ((method, methods == method) for method in set(methods))
    }
    baseline = best.pop("baseline", None)
    return any(baseline and each and verdict(*speedup(each, baseline)) == "undecided" for each in best.values())


class Sweep:
    def __init__(self, settings: ProfileSettings, device: str, gpu_bytes: int | None) -> None:
        self.settings, self.device, self.gpu_bytes = settings, device, gpu_bytes
        self.players: dict[str, Player] = {}
        self.sizes: dict[str, list[int]] = {}
        """Those that have not failed."""
        self.timed: list[Row] = []
        self._planned_sizes: list[int] = []
        self._shuffler = random.Random(settings.seed)

    def end(self, method: str) -> None:
        if player := self.players.pop(method, None):
            player.end()

    def _ask(self, method: str, step: str, size: int, *arguments: Any) -> Row:
        if method not in self.players:
            subject = partial(_Subject, self.settings, self.device, method, torch.get_num_threads())
            self.players[method] = Player(subject, self.settings.timeout_s)
        player = self.players[method]
        answer = player.ask("do", step, size, *arguments)
        if answer is None:
            answer = {"status": player.status + "; see training.timeout_s" * player.status.startswith("hung")}
            self.end(method)
        if answer.get("refused") and method == "baseline":
            raise UserError(answer["status"])
        return {"method": method, "batch_size": size, "repeat": 0, **answer}

    def _warm_up(self, method: str, size: int) -> Generator[Row | None, None, Row]:
        """It becomes a row only if it fails."""
        row = self._ask(method, "warm_up", size)
        yield None if row["status"] == "ok" else {"row": row}
        return row

    def _choose_sizes(self, method: str) -> Generator[Row | None, None, list[int]]:
        """On a GPU each method goes as far as it can. On a CPU time runs out before memory, so all go as far."""
        settings, count = self.settings, self.settings.sizes
        if settings.batch_sizes or not (self.gpu_bytes or settings.model.model):
            return settings.batch_sizes or spread_sizes(*_BUILT_IN_RANGE, count)
        if self.gpu_bytes or not self._planned_sizes:
            largest = yield from find_largest(
                partial(self._warm_up, method),
                self.gpu_bytes or free_memory_bytes() / 2,
                None if self.gpu_bytes else settings.longest_step_s,
                at_least=2 * count,
            )
            smallest = 1 if largest <= count else max(_SMALLEST, largest // 32)
            self._planned_sizes = spread_sizes(smallest, largest, count) if largest else []
        return self._planned_sizes

    def _prepare(self, method: str) -> Iterator[Row | None]:
        """The sizes ascend, so that nothing larger is tried after a batch has run out of memory."""
        self.sizes[method] = []
        for size in (yield from self._choose_sizes(method)):
            row = yield from self._warm_up(method, size)
            if row["status"] == "ok":
                self.sizes[method].append(size)
            elif _ends_the_method(row):
                break

    def _rounds(self, methods: Sequence[str], repeats: range) -> Iterator[Row]:
        for repeat in repeats:
            points = [(method, size) for method in methods for size in self.sizes[method]]
            for method, size in self._shuffler.sample(points, len(points)):
                row = self._ask(method, "turn", size, self.settings.seconds) | {"repeat": repeat}
                if row["status"] == "ok":
                    self.timed.append(row)
                else:
                    self.sizes[method].remove(size)
                yield {"row": row}

    def _fit_together(self) -> bool:
        """A frozen process would take memory from a GPU, and so lower the others' largest batch."""
        baseline = self.players.get("baseline")
        held_bytes = (len(self.settings.methods) - 1) * baseline.memory_bytes() if baseline else math.inf
        return self.device == "cpu" and Room().admits(held_bytes)

    def run(self) -> Iterator[Row | None]:
        settings, methods = self.settings, self.settings.methods
        yield from self._prepare(methods[0])
        if self._fit_together():
            for method in methods[1:]:
                yield from self._prepare(method)
            yield from self._rounds(methods, range(settings.repeats))
            for repeat in range(settings.repeats, settings.most_repeats):
                if not _has_open_verdict(self.timed, settings.usual_budget_bytes):
                    break
                yield from self._rounds(methods, range(repeat, repeat + 1))
            return
        # One method at a time, there and back again, so that a steady drift falls on all alike.
        half = math.ceil(settings.repeats / 2)
        for order, repeats in ((methods, range(half)), (methods[::-1], range(half, settings.repeats))):
            for method in order:
                for other in set(self.players) - {method}:
                    self.end(other)
                if method not in self.sizes:
                    yield from self._prepare(method)
                yield from self._rounds([method], repeats)


def _describe_device(requested: str) -> Iterator[dict[str, Any]]:
    if choose_device(requested) == "cpu":
        yield {"type": "cpu", "name": cpu_model(), "memory_bytes": None}
    else:
        gpu = torch.cuda.get_device_properties(0)
        yield {"type": "cuda", "name": gpu.name, "memory_bytes": gpu.total_memory}


def sweep(settings: ProfileSettings) -> Iterator[Row | None]:
    """Yields {"device"} and then each {"row"}. It forks, so it must neither compute with torch nor touch CUDA."""
    with quick_process(partial(_describe_device, settings.device), timeout_s=settings.timeout_s) as process:
        device = next(iter(process), None)
    if device is None:
        raise UserError(process.status)
    if device["type"] == "cpu":
        # Optimizers and checkpointing import torch._dynamo, which would cost each method over a second.
        with quick_imports():
            for module in ("torch._dynamo", *(["torchvision"] if settings.model.model else [])):
                importlib.import_module(module)
    yield {"device": device}
    running = Sweep(settings, device["type"], device["memory_bytes"])
    try:
        yield from running.run()
    finally:
        for method in settings.methods:
            running.end(method)
