"""How close `feedbench.watch` comes to a known wait, and what it costs.

python benchmarks/watch.py
"""

import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from goals import MISSED, report
from torch.utils.data import DataLoader, Dataset

import feedbench

STEP_S, WORKERS, BATCHES = 0.025, 2, 40


class SlowBatches(Dataset[int]):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return BATCHES

    def __getitem__(self, index: int) -> int:
        time.sleep(self.seconds)
        return index


def measured_wait(share: float) -> float:
    """Real workers deliver a batch per step / (1 - share), and the first step takes as long as twenty."""
    period_s = STEP_S / (1 - share) if share else STEP_S / 2
    # Plain numbers, since receiving a tensor takes the loop a further millisecond, which is a wait of unknown length.
    loader = feedbench.watch(DataLoader(SlowBatches(WORKERS * period_s), batch_size=None, num_workers=WORKERS))
    for number, _ in enumerate(loader):
        time.sleep(STEP_S if number else 20 * STEP_S)
    return float(loader.summary()["wait_share"])


def seconds_per_batch(loader: Iterable[Any]) -> float:
    started = time.perf_counter()
    count = sum(1 for _ in loader)
    return (time.perf_counter() - started) / count


def main() -> None:
    for share in (0, 0.25, 0.75):
        report(f"A wait of {share:.0%}, measured in %", 100 * measured_wait(share), 100 * share - 2, 100 * share + 2)
    # A list does not say its batch size, so watch has to look into every batch.
    batches = [(torch.zeros(64, 3, 1, 1), torch.zeros(64))] * 200_000
    with tempfile.TemporaryDirectory() as folder:
        watched = feedbench.watch(batches, Path(folder, "steps.json"))
        report("Cost per batch in µs", 1e6 * (seconds_per_batch(watched) - seconds_per_batch(batches)), high=20)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
