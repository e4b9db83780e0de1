"""Real training steps under a memory-saving method, and their time and peak memory."""

import sys
import time
from collections.abc import Callable, Generator, Sequence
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

# Small, so that repeating one random batch neither diverges nor drives the gradients into slow denormal numbers.
_LEARNING_RATE = 1e-5
_MOST_COMPILATIONS = 256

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


class Training:
    """The model under one method, at any batch size. Its public methods yield after each step, as signs of life."""

    def __init__(self, settings: ProfileSettings, device: str, method: str) -> None:
        self._device, self._workload = device, build_workload(settings.model, device)
        if compiler := sys.modules.get("torch._dynamo"):
            # A compiled model gets kernels for each batch size, as it would in a job that has only one.
            compiler.config.automatic_dynamic_shapes, compiler.config.cache_size_limit = False, _MOST_COMPILATIONS
        self._forward = forward_with(method, self._workload, device, settings.swap_dir, settings.checkpoint_modules)
        weights = list(self._workload.model.parameters())
        self._optimizer = (
            torch.optim.AdamW(weights, _LEARNING_RATE)
            if settings.optimizer == "adamw"
            else torch.optim.SGD(weights, _LEARNING_RATE, momentum=0.9)
        )
        # A scale of 1 costs what scaling does, but no step is skipped for an overflow while the scale settles.
        self._scaler = torch.amp.GradScaler(device, init_scale=1.0, enabled=settings.model.precision == "float16")
        self._peaks: dict[int, int] = {}

    def _fresh_batch(self, batch_size: int) -> Any:
        if self._device == "cuda":
            torch.cuda.empty_cache()  # Blocks that other batch sizes have split could leave no room for this one.
        return self._workload.batch(batch_size)

    def _step(self, batch: Any) -> float:
        start = time.perf_counter()
        self._scaler.scale(self._forward(batch)).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        if self._device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def warm_up(self, batch_size: int) -> Generator[None, None, dict[str, Any]]:
        """Pays what a batch size costs only once, and finds its peak. The time is rough."""
        batch, times = self._fresh_batch(batch_size), list[float]()
        # The very first step makes the optimizer's state. cuDNN's search for kernels takes memory at every new size.
        if self._device == "cuda" or not self._peaks:
            self._step(batch)
            yield
        if self._device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            times.append(self._step(batch))
            peak = torch.cuda.max_memory_allocated()
        else:
            model = self._workload.model
            state = [list(model.parameters()), list(model.buffers()), list(self._optimizer.state.values()), batch]
            peak = _resident_bytes(state) + max(cpu_allocations(lambda: times.append(self._step(batch))))
        self._peaks[batch_size] = peak
        return {"step_time_s": times[0], "peak_memory_bytes": peak}

    def turn(self, batch_size: int, seconds: float) -> Generator[None, None, dict[str, Any]]:
        """At least one timed step, and more until they have taken so long."""
        if batch_size not in self._peaks:
            yield from self.warm_up(batch_size)
        batch, steps, total = self._fresh_batch(batch_size), 0, 0.0
        if self._device == "cuda":
            self._step(batch)  # It fills the allocator's cache again.
        while not steps or total < seconds:
            yield
            steps, total = steps + 1, total + self._step(batch)
        return {"step_time_s": total / steps, "steps": steps, "peak_memory_bytes": self._peaks[batch_size]}
