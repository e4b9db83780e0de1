"""A stand-in for one rank of a training job, which takes a fixed time per batch and measures how long it waits."""

import os
import time
from collections.abc import Iterator
from contextlib import closing

import torch

from feedbench.loading.engines.protocol import Settings
from feedbench.studies.advice.ranks import Rank
from feedbench.studies.loaders.measurement import engine_maker
from feedbench.studies.loaders.timing import endless, warm_up
from feedbench.studies.loaders.trial import Trial

# With many workers and slow steps, waiting for several times the prefetched batches would take minutes.
_LONG_S = 15


def take_step(step_s: float, python_share: float) -> None:
    """Python launches the kernels, holding the GIL, and then waits for the accelerator to finish them."""
    started, enough = time.perf_counter(), time.thread_time() + python_share * step_s
    while time.thread_time() < enough:
        sum(range(200))
    time.sleep(max(0.0, started + step_s - time.perf_counter()))


def _everyone_has(rank: Rank, state: str) -> bool:
    (rank.meeting / f"{state}-{rank.number}").touch()
    return len(list(rank.meeting.glob(f"{state}-*"))) >= rank.world_size


def consume(
    trial: Trial, workers: int, batch_size: int, rank: Rank, demand: float, python_share: float, seconds: float
) -> Iterator[dict[str, object] | None]:
    if rank.cores:
        os.sched_setaffinity(0, rank.cores)
    engine = engine_maker(trial)(
        Settings(batch_size, workers, rank=rank.number, world_size=rank.world_size, **trial.options)
    )
    warm_up(engine)
    engine.start()  # Workers must fork before CUDA starts.
    device = torch.device("cuda", rank.number % torch.cuda.device_count()) if torch.cuda.is_available() else None
    with closing(endless(engine)) as batches:

        def step() -> int:
            images = next(batches).images
            if device:
                images.pin_memory().to(device, non_blocking=True)
            take_step(len(images) / demand, python_share)
            if device:
                torch.cuda.synchronize(device)
            return len(images)

        # A starved rank must first use up what was prepared ahead, or that would count as speed.
        started, steps = time.perf_counter(), 0
        while (steps <= engine.in_flight and time.perf_counter() - started < _LONG_S) or not _everyone_has(
            rank, "started"
        ):
            step()
            steps += 1
            yield None
        started, samples, steps, turn = time.perf_counter(), 0, 0, max(workers, 1)
        while (
            time.perf_counter() - started < (seconds if steps >= 3 * engine.in_flight else seconds + _LONG_S)
            or steps % turn
        ):
            samples, steps = samples + step(), steps + 1
            yield None
        elapsed = time.perf_counter() - started
        # The others must meet the same competition to their end.
        while not _everyone_has(rank, "finished"):
            step()
            yield None
    yield {"utilisation": samples / demand / elapsed, "device": "cuda" if device else "cpu"}
