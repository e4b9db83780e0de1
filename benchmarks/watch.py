"""How close `feedbench.watch` comes to the truth, and what it costs.

python benchmarks/watch.py

The truth comes from a clock around the whole loop: the share of its time that was not spent in its steps.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from goals import MISSED, report
from torch.utils.data import DataLoader, Dataset

import feedbench

STEP_S, WORKERS = 0.008, 2
EPOCHS = {3: 16, 6: 12, 300: 1}
"""By the batches of an epoch."""
PATTERNS: dict[str, Callable[[int, int], float]] = {
    "steady waits": lambda number, count: 2 * WORKERS,
    "late stalls": lambda number, count: 3 * WORKERS * (number >= 2 * count / 3),
    "one spike": lambda number, count: count / 3 * (number == count // 2),
}
"""The steps for which a worker labours on a batch, by its number in the whole run and the run's length."""


class SlowBatches(Dataset[int]):
    def __init__(self, pattern: str, length: int) -> None:
        self.pattern, self.length, self.epoch = pattern, length, 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> int:
        time.sleep(STEP_S * PATTERNS[self.pattern](self.epoch * self.length + index, EPOCHS[self.length] * self.length))
        return index


def true_and_measured(pattern: str, length: int) -> tuple[float, float]:
    dataset = SlowBatches(pattern, length)
    loader = feedbench.watch(DataLoader(dataset, batch_size=None, num_workers=WORKERS))
    started, steps_s = time.perf_counter(), 0.0
    with redirect_stderr(StringIO()):
        for dataset.epoch in range(EPOCHS[length]):
            for _ in loader:
                began = time.perf_counter()
                time.sleep(STEP_S)
                steps_s += time.perf_counter() - began
    return 1 - steps_s / (time.perf_counter() - started), loader.summary()["wait_share"]


def seconds_per_batch(loader: Iterable[Any]) -> float:
    started = time.perf_counter()
    count = sum(1 for _ in loader)
    return (time.perf_counter() - started) / count


def main() -> None:
    for length in EPOCHS:
        for pattern in PATTERNS:
            true, measured = true_and_measured(pattern, length)
            report(f"{length} batches, {pattern}, truly {true:.0%}: points off", 100 * (measured - true), -3, 3)
    # A list does not say its batch size, so watch has to look into every batch.
    batches = [(torch.zeros(64, 3, 1, 1), torch.zeros(64))] * 50_000
    with tempfile.TemporaryDirectory() as folder:
        watched = feedbench.watch(batches, Path(folder, "steps.json"))
        report("Cost per batch in µs", 1e6 * (seconds_per_batch(watched) - seconds_per_batch(batches)), high=20)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
