"""Chooses the batch sizes, and measures every method at each in shuffled rounds."""

import importlib
import random
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.measuring.hardware import cpu_model
from feedbench.measuring.processes import ForkedProcess, FreshProcess, Supervised, ran_out_of_memory
from feedbench.studies.training.memory_limit import be_killed_first, free_memory_bytes, limit_memory
from feedbench.studies.training.settings import ProfileSettings
from feedbench.studies.training.steps import measure_point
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


def _point(settings: ProfileSettings, device: str, method: str, size: int, limited: bool) -> Iterator[Row | None]:
    be_killed_first()
    if limited:
        limit_memory()
    yield from measure_point(settings, device, method, size)


def _start_point(settings: ProfileSettings, device: str, method: str, size: int) -> Supervised:
    """Importing torch takes several times as long as a small point, so the process is forked where that is safe."""
    point = partial(_point, settings, device, method, size)
    if device == "cpu" and sys.platform == "linux":
        return ForkedProcess(partial(point, limited=True), timeout_s=settings.timeout_s)
    return FreshProcess(partial(point, limited=False), timeout_s=settings.timeout_s, threads=torch.get_num_threads())


def _ends_the_method(row: Row) -> bool:
    """Whether a larger batch would fail too."""
    return bool(row["refused"] or ran_out_of_memory(row["status"]) or row["status"].startswith("hung"))


class _Sweep:
    def __init__(self, settings: ProfileSettings, device: str, gpu_bytes: int | None) -> None:
        self.settings, self.device, self.gpu_bytes = settings, device, gpu_bytes

    def measure(self, method: str, size: int, repeat: int | None) -> Generator[Row | None, None, Row]:
        """A probe has no repeat. It is brief, and becomes a row only if it fails."""
        settings = replace(self.settings, seconds=0) if repeat is None else self.settings
        row: Row = {"method": method, "batch_size": size, "repeat": repeat or 0}
        with _start_point(settings, self.device, method, size) as process:
            for result in process.with_signs_of_life():
                row |= result or {}
                yield None
        if process.refused and method == "baseline":
            raise UserError(process.status)
        cure = "; see training.timeout_s" if process.status.startswith("hung") else ""
        row |= {"status": process.status + cure, "refused": process.refused}
        if repeat is not None or row["status"] != "ok":
            yield {"row": row}
        return row

    def sizes(self) -> Generator[Row | None, None, dict[str, list[int]]]:
        """On a GPU each method goes as far as it can. On a CPU time runs out before memory, so all go as far."""
        settings, count = self.settings, self.settings.sizes
        if settings.batch_sizes or not (self.gpu_bytes or settings.model.model):
            return dict.fromkeys(settings.methods, settings.batch_sizes or spread_sizes(*_BUILT_IN_RANGE, count))
        sizes: dict[str, list[int]] = {}
        for method in settings.methods:
            if not self.gpu_bytes and sizes.get("baseline"):
                sizes[method] = sizes["baseline"]
                continue
            largest = yield from find_largest(
                lambda size, method=method: self.measure(method, size, None),  # type: ignore[misc]
                self.gpu_bytes or free_memory_bytes() / 2,
                None if self.gpu_bytes else settings.longest_step_s,
                at_least=2 * count,
            )
            smallest = 1 if largest <= count else max(_SMALLEST, largest // 32)
            sizes[method] = spread_sizes(smallest, largest, count) if largest else []
        return sizes

    def run(self) -> Iterator[Row | None]:
        sizes = yield from self.sizes()
        # The first round ascends, so that nothing larger is tried after a batch has run out of memory.
        points = sorted((size, place, method) for place, method in enumerate(sizes) for size in sizes[method])
        yield {"total": len(points) * self.settings.repeats}
        shuffler = random.Random(self.settings.seed)
        for repeat in range(self.settings.repeats):
            ended, ran = set(), []
            for point in points:
                size, _, method = point
                if method in ended:
                    continue
                row = yield from self.measure(method, size, repeat)
                if row["status"] == "ok":
                    ran.append(point)
                elif not repeat and _ends_the_method(row):
                    ended.add(method)
            points = shuffler.sample(ran, len(ran))


def sweep(settings: ProfileSettings) -> Iterator[Row | None]:
    """Yields {"device"}, {"total"} and each {"row"}. It must compute nothing with torch itself, since it forks."""
    device = choose_device(settings.device)
    name, gpu_bytes = cpu_model(), None
    if device == "cuda":
        gpu = torch.cuda.get_device_properties(0)
        name, gpu_bytes = gpu.name, gpu.total_memory
    else:
        # Optimizers and checkpointing import torch._dynamo, which would cost each point over a second.
        for module in ("torch._dynamo", *(["torchvision"] if settings.model.model else [])):
            importlib.import_module(module)
    yield {"device": {"type": device, "name": name, "memory_bytes": gpu_bytes}}
    yield from _Sweep(settings, device, gpu_bytes).run()
