"""Profiles a training step with gradient hooks, and times selection on its gradients. Runs in a fresh process."""

import statistics
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim.sgd import sgd

from feedbench.errors import UserError
from feedbench.measuring.ranks import LocalRank
from feedbench.studies.network.selection import SELECTORS, top_k
from feedbench.studies.network.settings import GradientSettings
from feedbench.studies.network.side_by_side import Marks, RankGroup, join, time_side_by_side
from feedbench.studies.workload.models import Workload, build_workload, choose_device

_LEAST_REPEATS = 3
_MOST_SELECTED = 2**24


class StepClock:
    """Marks moments in the device's own stream of work, without waiting for it."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._marks: dict[Any, Any] = {}

    def mark(self, label: Any, *_: Any) -> None:
        if self._on_gpu:
            self._marks[label] = torch.cuda.Event(enable_timing=True)
            self._marks[label].record()
        else:
            self._marks[label] = time.perf_counter()

    def take(self, origin: Any) -> dict[Any, float]:
        """The marks in seconds from the one named, which are then forgotten."""
        marks, self._marks = self._marks, {}
        if not self._on_gpu:
            return {label: moment - marks[origin] for label, moment in marks.items()}
        torch.cuda.synchronize()
        return {label: marks[origin].elapsed_time(event) / 1e3 for label, event in marks.items()}


def _median_seconds(call: Callable[[], object], device: str, seconds: float) -> float:
    times: list[float] = []
    clock, end = StepClock(device), time.perf_counter() + seconds
    while len(times) < _LEAST_REPEATS or time.perf_counter() < end:
        clock.mark("start")
        call()
        clock.mark("end")
        times.append(clock.take("start")["end"])
    return statistics.median(times)


def _make_update(model: torch.nn.Module, optimizer: str) -> Callable[[], object]:
    """With a tiny rate, since memorising the one batch would let the gradients vanish."""
    if optimizer == "adamw":
        return torch.optim.AdamW(model.parameters(), lr=1e-7).step
    momenta = {each: torch.zeros_like(each) for each in model.parameters() if each.requires_grad}

    # What torch.optim.SGD calls. The class itself would import torch's compiler, which takes longer than the profile.
    @torch.no_grad()
    def update() -> None:
        used = {each: each.grad.to_dense() for each in momenta if each.grad is not None}
        rest: dict[str, Any] = {"weight_decay": 0, "dampening": 0, "nesterov": False, "maximize": False}
        sgd(list(used), list(used.values()), [momenta[each] for each in used], lr=1e-6, momentum=0.9, **rest)

    return update


def _make_step(workload: Workload, batch_size: int, optimizer: str, device: str) -> Callable[[], Marks]:
    """A step returns its marks: its phases by name, and each gradient by (its parameter's name,)."""
    clock, batch = StepClock(device), workload.batch(batch_size)
    update = _make_update(workload.model, optimizer)
    for name, parameter in workload.model.named_parameters():
        if parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(partial(clock.mark, (name,)))

    def step() -> Marks:
        clock.mark("start")
        workload.model.zero_grad()
        loss = workload.loss(batch)
        clock.mark("forward")
        loss.backward()
        clock.mark("backward")
        update()
        clock.mark("update")
        return clock.take("start")

    return step


def _copy_seconds(gradients: list[torch.Tensor], device: str, seconds: float) -> np.ndarray:
    """One way between each gradient and a bucket: the time for them all, shared out by size."""
    places = [torch.empty_like(gradient) for gradient in gradients]

    def copy() -> None:
        for place, gradient in zip(places, gradients, strict=True):
            place.copy_(gradient)

    sizes = np.array([gradient.nbytes for gradient in gradients])
    return _median_seconds(copy, device, seconds) * sizes / max(sizes.sum(), 1)


def _profile_layers(
    settings: GradientSettings, device: str, group: RankGroup
) -> Generator[Any, None, list[torch.Tensor]]:
    """Yields signs of life and then the layers. Returns the flat gradients, on the first rank only."""
    assert settings.model is not None
    assert settings.batch_size is not None
    assert settings.optimizer is not None
    workload = build_workload(settings.model, device)
    trained = {name: each for name, each in workload.model.named_parameters() if each.requires_grad}
    if not trained:
        raise UserError("config key training.model: the model has no trainable parameters.")
    step = _make_step(workload, settings.batch_size, settings.optimizer, device)
    steps, slowdowns = yield from time_side_by_side(step, group, settings.seconds)
    if group.rank:
        return []
    yield "slowdowns", list(slowdowns.items())

    def between(first: Any, second: Any) -> float:
        return statistics.median(marks[second] - marks[first] for marks in steps if second in marks)

    gradients = {name: each.grad.to_dense() for name, each in trained.items() if each.grad is not None}
    if len(gradients) < len(trained):
        unused = [name for name in trained if name not in gradients]
        yield "warning", f"{len(unused)} of the model's tensors, such as {unused[0]}, get no gradient and are left out."
    phases = {
        "forward_s": between("start", "forward"),
        "backward_end_s": between("forward", "backward"),
        "update_s": between("backward", "update"),
        "buffer_bytes": sum(buffer.nbytes for buffer in workload.model.buffers()),
        "buffer_types": len({buffer.dtype for buffer in workload.model.buffers()}),
    }
    copies = _copy_seconds(list(gradients.values()), device, settings.seconds / 20)
    rows: list[dict[str, Any]] = [
        {"name": name, "parameters": each.numel(), "bytes": each.nbytes, "ready_s": between("forward", (name,))}
        | {"copy_s": float(copy_s), **phases}
        for (name, each), copy_s in zip(gradients.items(), copies, strict=True)
    ]
    yield "layers", sorted(rows, key=lambda row: row["ready_s"])
    return [each.detach().flatten().float() for each in gradients.values()]


def time_top_k(values: torch.Tensor, density: float, device: str, seconds: float) -> list[dict[str, float]]:
    """Over the sizes that buckets of these values can have, where n·log₂n outweighs the cost of a call."""
    most = min(len(values), _MOST_SELECTED)
    counts = sorted({max(most >> shift, min(most, 4096), 2) for shift in range(10)})
    values = values if len(values) >= counts[-1] else values.repeat(counts[-1])
    return [
        {"values": count, "seconds": _median_seconds(partial(top_k, values[:count], density), device, seconds)}
        for count in counts
    ]


def _compare(name: str, gradients: list[torch.Tensor], density: float, device: str, seconds: float) -> dict[str, Any]:
    def select() -> list[torch.Tensor]:
        return [SELECTORS[name](gradient, density) for gradient in gradients]

    pairs = list(zip(gradients, select(), strict=True))
    energy = sum(float(gradient.double().square().sum()) for gradient in gradients)
    kept_energy = sum(float(gradient[kept].double().square().sum()) for gradient, kept in pairs)
    return {
        "method": name,
        "density": density,
        "achieved_density": sum(len(kept) for _, kept in pairs) / sum(map(len, gradients)),
        "energy_kept": kept_energy / energy if energy else None,
        "seconds": _median_seconds(select, device, seconds),
    }


def profile(settings: GradientSettings, group: RankGroup | None = None) -> Iterator[tuple[str, Any] | None]:
    """Yields (kind, value) pairs. Without a model, only top-k is timed, on synthetic values."""
    device, seconds = choose_device(settings.device), settings.seconds / 25
    threads = torch.get_num_threads()
    yield "device", torch.cuda.get_device_name() if device == "cuda" else f"CPU, {threads} thread{'s' * (threads > 1)}"
    if settings.model:
        gradients = yield from _profile_layers(settings, device, group or RankGroup())
        if not gradients:
            return
    else:
        gradients = [torch.randn(2**22, generator=torch.Generator().manual_seed(0)).to(device)]
    ends = np.cumsum([len(gradient) for gradient in gradients])
    joined = torch.cat(gradients[: np.searchsorted(ends, _MOST_SELECTED) + 1])
    yield "top_k", time_top_k(joined, settings.densities[0], device, seconds)
    for density in sorted(set(settings.densities)) if settings.model else []:
        for name in SELECTORS:
            yield "selection", _compare(name, gradients, density, device, seconds)


def profile_side_by_side(settings: GradientSettings, place: LocalRank) -> Iterator[tuple[str, Any] | None]:
    """One of the ranks that share this machine's CPU. If there is a GPU after all, the first has it to itself."""
    if choose_device(settings.device) == "cpu":
        yield from profile(settings, join(place, settings.side_by_side))
    elif place.rank == 0:
        yield from profile(settings)
