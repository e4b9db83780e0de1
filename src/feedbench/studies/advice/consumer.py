"""A stand-in for one rank of a training job, which takes a fixed time per batch and measures how long it waits.

A machine's speed drifts. So the loader takes turns at running free and at feeding the stand-in, and the forecast can be
made from the rate of that same moment.
"""

import os
import statistics
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count

import torch

from feedbench.loading.devices import Delivery
from feedbench.studies.advice.device_work import DeviceWork
from feedbench.studies.advice.ranks import Rank
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.measurement import engine_maker, engine_settings
from feedbench.studies.loaders.timing import arrived, endless, warm_up
from feedbench.studies.loaders.trial import Trial

_LEAST_PAIRS = 3
_MOST_LENGTHS = 12
"""How many times the least time a check may last, to bring the error of its utilisation below `_ERROR`."""
_ERROR = 0.01


def take_step(step_s: float, python_share: float, work: DeviceWork | None = None, late_s: float = 0) -> float:
    """Python launches the kernels, holding the GIL, and then waits for the accelerator to finish them.

    Sleep stands in for them, unless there is `work` for a loader on the same device to compete with. A sleep ends
    late, which an accelerator does not. So this returns by how much, and the next step takes that off as `late_s`.
    """
    started, enough = time.perf_counter(), time.thread_time() + python_share * step_s
    if work:
        work.launch(step_s)
    while time.thread_time() < enough:
        sum(range(200))
    if work:
        work.wait()
    if (left_s := (end_s := started + step_s - late_s) - time.perf_counter()) <= 0:
        return 0.0
    time.sleep(left_s)
    return max(0.0, time.perf_counter() - end_s)


def own_device(rank: Rank) -> torch.device:
    """Ranks share the GPUs in turn where this machine has fewer than the training node."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return torch.device("cuda", rank.number % gpus) if gpus else torch.device("cpu")


def _turn(
    step: Callable[[], int], rank: Rank, name: str, untimed: int, whole: int, seconds: float
) -> Generator[None, None, float]:
    """The samples/s of some steps. It goes on until all ranks have theirs, so that each meets the same competition."""
    for _ in range(untimed):
        step()
        yield
    started, samples, steps = time.perf_counter(), 0, 0
    # Workers deliver in turn and nearly at once, so only whole rounds of them give a true rate.
    while time.perf_counter() - started < seconds or steps % whole:
        samples, steps = samples + step(), steps + 1
        yield
    rate = samples / (time.perf_counter() - started)
    rank.reach(name)
    while not rank.all_reached(name):
        step()
        yield
    return rate


def _settled(free: list[float], paced: list[float], demand: float) -> bool:
    """A fed consumer's utilisation is steady by itself, and a starved one's only beside the free rate."""
    if len(paced) < _LEAST_PAIRS:
        return False
    fed = statistics.mean(paced) > 0.95 * demand
    shares = paced if fed else [ours / theirs * statistics.mean(free) for ours, theirs in zip(paced, free, strict=True)]
    return statistics.stdev(shares) / len(shares) ** 0.5 <= _ERROR * demand


def consume(
    trial: Trial, workers: int, batch_size: int, rank: Rank, demand: float, python_share: float, seconds: float
) -> Iterator[dict[str, object] | None]:
    if rank.cores:
        os.sched_setaffinity(0, rank.cores)
    # As in `open_loader`, batches for a GPU are made in pinned memory, which saves copying them there.
    device, place = own_device(rank), {"rank": rank.number, "world_size": rank.world_size}
    engine = engine_maker(trial)(engine_settings(trial, workers, batch_size, pinned=device.type == "cuda", **place))
    warm_up(engine)
    work, free_bytes, late_s = None, 0, 0.0
    if traits_of(trial.engine).on_gpu:
        torch.cuda.set_device(device)
        work, free_bytes = DeviceWork(device), torch.cuda.mem_get_info()[0]
    engine.start()  # Workers must fork before CUDA starts.
    with closing(endless(engine)) as made, closing(Delivery(device)(made)) as batches:

        def take() -> int:
            return arrived(next(batches)) if work else len(next(batches).labels)

        def train() -> int:
            nonlocal late_s
            samples = take()
            if device.type == "cuda":
                # The step cannot begin before its batch has arrived.
                torch.cuda.current_stream(device).synchronize()
            late_s = take_step(samples / demand, python_share, work, late_s)
            return samples

        free, paced, whole, started = list[float](), list[float](), max(workers, 1), time.perf_counter()
        turn_s = seconds / _LEAST_PAIRS
        for pair in count():
            # What was prepared ahead must be used up first, or it would count as speed.
            free.append((yield from _turn(take, rank, f"free{pair}", engine.in_flight + 1, whole, turn_s)))
            if paced and rank.all_reached(f"content{pair - 1}"):
                break
            paced.append((yield from _turn(train, rank, f"paced{pair}", whole, whole, turn_s)))
            # All ranks read this after the next turn, so that they stop together.
            if time.perf_counter() - started > _MOST_LENGTHS * seconds or _settled(free, paced, demand):
                rank.reach(f"content{pair}")
        held_bytes = free_bytes - torch.cuda.mem_get_info()[0] if work else None
    yield {
        "utilisation": statistics.harmonic_mean(paced) / demand,
        "free_samples_per_s": statistics.harmonic_mean(free),
        "device": device.type,
        "loader_gpu_bytes": held_bytes,
    }
