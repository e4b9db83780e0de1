"""Sets the predicted iteration time beside a real two-rank DDP run, and times the optimal schedule.

The prediction comes from the `network` target itself, run on the same model just before.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.fitting import schedules
from feedbench.fitting.collectives import Piecewise, Segment
from feedbench.measuring.hardware import machine_label, usable_cores
from feedbench.measuring.intervals import estimate
from feedbench.measuring.ranks import LocalRank, run_ranks
from feedbench.studies.network.layers import read_layers
from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.settings import model_settings
from feedbench.studies.workload.settings import ModelSettings
from feedbench.tables.results import read_table

GOAL_ERROR, GOAL_OPTIMUM_S = 0.2, 1.0
ROUNDS, BATCH_SIZE = 5, 32
ALONE = "alone"
"""In place of a cap: one rank without DDP, which shows how far the machine's speed has moved since the profile."""
MODELS: dict[str, tuple[dict[str, Any], tuple[float, ...]]] = {
    "built-in": ({}, (0.025, 0.1, 0.4)),
    "resnet18": ({"model": "resnet18", "input_shape": [3, 32, 32]}, (1, 10, 60)),
}


def ddp_rank(
    model: ModelSettings, caps: tuple[float, ...], place: LocalRank
) -> Iterator[tuple[float | str | None, float, int]]:
    """Yields (cap, seconds per iteration, buckets) in interleaved rounds. No cap stands for the step without DDP."""
    from torch.nn.functional import cross_entropy
    from torch.nn.parallel import DistributedDataParallel
    from torch.optim import SGD

    from feedbench.studies.network.collective_timing import Member, joined, seconds_per_call
    from feedbench.studies.workload.models import build_workload

    def iterate(module: Any, optimizer: Any, batch: Any) -> None:
        optimizer.zero_grad()
        cross_entropy(module(batch[0]), batch[1] % 10).backward()
        optimizer.step()

    with joined(Member.local(place, "gloo")) as device:
        runs = {}
        for cap in (None, *caps):
            workload = build_workload(model, "cpu")
            module: Any = DistributedDataParallel(workload.model, bucket_cap_mb=cap) if cap else workload.model
            step = partial(iterate, module, SGD(module.parameters(), lr=1e-6, momentum=0.9), workload.batch(BATCH_SIZE))
            # DDP settles its buckets in the second iteration.
            calls = max(2, round(0.25 / seconds_per_call(step, 3, device)))
            runs[cap] = step, calls, len(module.reducer._get_zeros_like_grad_buckets()) if cap else 0
        for _ in range(ROUNDS):
            step, calls, _ = runs[None]
            yield ALONE, seconds_per_call(step if place.rank == 0 else lambda: None, calls, device), 0
            for cap, (step, calls, buckets) in runs.items():
                yield cap, seconds_per_call(step, calls, device), buckets


def run_study(folder: Path, training: dict[str, Any]) -> Path:
    config = {"name": "ddp", "training": {**training, "device": "cpu"}, "network": {"batch_size": BATCH_SIZE}}
    (folder / "settings.json").write_text(json.dumps(config))
    tables = [f"results/ddp/tables/{name}.csv" for name in ("buckets", "collectives", "layers", "schedules")]
    snakefile = str(Path(__file__).parents[1] / "Snakefile")
    command = [sys.executable, "-m", "snakemake", "-s", snakefile, "-c", "all", *tables]
    done = subprocess.run([*command, "--configfile", "settings.json"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return folder / "results/ddp/tables"


def compare_with_ddp(name: str) -> bool:
    training, caps = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        tables = run_study(Path(folder), training)
        predictions = read_table(tables / "buckets.csv").set_index("bucket_cap_mb")
        contention = read_table(tables / "collectives.csv")["contention"].iloc[0]
        slowdown = read_table(tables / "schedules.csv")["slowdown"].iloc[0]
        layers = read_layers(tables / "layers.csv", None, print)
    # Another process cannot find a function of __main__, so it is taken from this file as a module.
    from ddp import ddp_rank

    model, threads = model_settings(TrainingConfig(**training)), max(usable_cores() // 2, 1)
    outcome = run_ranks(partial(ddp_rank, model, caps), 2, timeout_s=120, threads=threads)
    if outcome.status != "ok":
        sys.exit(f"The DDP run {outcome.status}")
    real = {cap: estimate(row[1] for row in outcome.values if row[0] == cap) for cap in (ALONE, None, *caps)}
    buckets = {cap: count for cap, _, count in outcome.values}
    print(
        f"\n{name}: contention {contention:.2f}. Without DDP, one rank alone and two side by side take\n"
        f"  {1e3 * layers.alone.compute_s:.1f} and {1e3 * layers.alone.compute_s * slowdown:.1f} ms in the profile\n"
        f"  {1e3 * real[ALONE].median:.1f} and {1e3 * real[None].median:.1f} ms between the rounds of DDP"
    )
    print("cap (MiB)  buckets (real)  predicted (ms)   measured (ms, 95%)   error  goal")
    met = True
    for cap in caps:
        predicted, messages = predictions["iteration_s"].loc[cap], predictions["messages"].loc[cap]
        error = predicted / real[cap].median - 1
        met &= abs(error) <= GOAL_ERROR
        measured = f"{1e3 * real[cap].median:.1f} ({1e3 * real[cap].low:.1f}-{1e3 * real[cap].high:.1f})"
        print(
            f"{cap:9g}  {f'{messages} ({buckets[cap]})':>14}  {1e3 * predicted:14.1f}  "
            f"{measured:>19}  {error:+6.0%}  ±{GOAL_ERROR:.0%}{'' if abs(error) <= GOAL_ERROR else '  MISSED'}"
        )
    return met


def time_optimum() -> bool:
    generator = np.random.default_rng(0)
    sizes, ready_s = 4 * generator.integers(1, 10**6, 1000), np.cumsum(generator.exponential(1e-3, 1000))
    step = schedules.Step(sizes, sizes // 4, ready_s, float(ready_s[-1]))
    cost = Piecewise((Segment(0, 5e-5, 2e-9), Segment(2e5, 2e-4, 4e-10), Segment(6e6, 7e-4, 2e-10)))
    seconds = []
    for schedule in (schedules.optimum, schedules.mg_wfbp):
        start = time.perf_counter()
        schedule(step, cost)
        seconds.append(time.perf_counter() - start)
    print(
        f"The optimum for 1,000 synthetic tensors takes {seconds[0]:.3f} s (goal: under {GOAL_OPTIMUM_S:g} s), "
        f"{seconds[0] / seconds[1]:.0f} times as long as the greedy MG-WFBP."
    )
    return seconds[0] < GOAL_OPTIMUM_S


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="default: both")
    chosen = parser.parse_args().model
    print(machine_label())
    results = [time_optimum(), *(compare_with_ddp(name) for name in ([chosen] if chosen else MODELS))]
    sys.exit(0 if all(results) else 1)
