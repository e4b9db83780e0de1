"""Real training steps under a memory-saving method, and their time and peak memory."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from feedbench.studies.training.checkpointing import add_checkpoints
from feedbench.studies.training.memory_limit import free_memory_bytes
from feedbench.studies.training.saved_activations import HostSwap, SwapFile, quantize, stowing
from feedbench.studies.training.settings import ProfileSettings
from feedbench.studies.workload.models import Workload, build_workload

_LEAST_STEPS = 3
# Small, so that repeating one random batch neither diverges nor drives the gradients into slow denormal numbers.
_LEARNING_RATE = 1e-5

Forward = Callable[[Any], torch.Tensor]


def forward_with(
    method: str, workload: Workload, device: str, swap_dir: str | None, checkpoint_modules: Sequence[str] | None = None
) -> Forward:
    """The workload's loss under the method. Checkpointing changes the model itself."""
    if method == "ckpt":
        add_checkpoints(workload.model, checkpoint_modules)
    if method in ("baseline", "ckpt"):
        return workload.loss
    swap: SwapFile | HostSwap | None = None
    if method == "swap":
        swap = SwapFile(Path(swap_dir or ".")) if device == "cpu" else HostSwap(free_memory_bytes())

    def forward(batch: Any) -> torch.Tensor:
        if swap:
            swap.rewind()
        with stowing(swap.stow if swap else quantize, exact=method == "swap"):
            return workload.loss(batch)

    return forward


def cpu_allocations(work: Callable[[], object]) -> list[int]:
    """The bytes that torch's allocator holds for `work`, from 0, after each allocation and release in it."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return list(accumulate((event.nbytes() for event in sorted(events, key=lambda each: each.start_ns())), initial=0))


def _resident_bytes(*holders: Any) -> int:
    tensors = (each for each in tree_leaves(holders) if isinstance(each, torch.Tensor))
    storages = (tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def measure_point(settings: ProfileSettings, device: str, method: str, batch_size: int) -> Iterator[dict | None]:
    """Yields None after each step, and at last the result. It is meant for a process of its own."""
    workload = build_workload(settings.model, device)
    forward = forward_with(method, workload, device, settings.swap_dir, settings.checkpoint_modules)
    weights = list(workload.model.parameters())
    optimizer = (
        torch.optim.AdamW(weights, _LEARNING_RATE)
        if settings.optimizer == "adamw"
        else torch.optim.SGD(weights, _LEARNING_RATE, momentum=0.9)
    )
    # A scale of 1 costs what scaling does, but no step is skipped for an overflow while the scale settles.
    scaler = torch.amp.GradScaler(device, init_scale=1.0, enabled=settings.model.precision == "float16")
    batch = workload.batch(batch_size)

    def step() -> float:
        start = time.perf_counter()
        scaler.scale(forward(batch)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    # The first step makes the optimizer's state and chooses kernels, the second shows the peak, and the rest count.
    step()
    yield None
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        peak = torch.cuda.max_memory_allocated()
    else:
        state = [weights, list(workload.model.buffers()), list(optimizer.state.values()), batch]
        peak = _resident_bytes(state) + max(cpu_allocations(step))
    seconds: list[float] = []
    total = 0.0
    while len(seconds) < _LEAST_STEPS or total < settings.seconds:
        yield None
        seconds.append(step())
        total += seconds[-1]
    yield {"step_time_s": statistics.median(seconds), "steps": len(seconds), "peak_memory_bytes": peak}
