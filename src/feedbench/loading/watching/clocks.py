"""The clocks of `watch`: the host's, and a GPU's, which runs behind the host by the work that is queued."""

import sys
import time
from typing import Any, Protocol


class Clock(Protocol):
    device: str

    def mark(self) -> Any:
        """The moment at which all the work that has been asked for so far is done. It may lie in the future."""

    def passed(self, mark: Any) -> bool: ...

    def seconds(self, start: Any, end: Any) -> float:
        """Between two marks that have passed."""


class HostClock:
    device = "cpu"

    def mark(self) -> float:
        return time.perf_counter()

    def passed(self, mark: float) -> bool:
        return True

    def seconds(self, start: float, end: float) -> float:
        return end - start


class CudaClock:
    """Marks are events in the current stream, so nothing here ever makes the host wait for the GPU.

    If a batch arrives while the GPU still works on earlier steps, the marks before and after the host's wait are
    neighbours in the queue and pass together. Only the time for which the GPU stood idle lies between them.
    """

    device = "cuda"

    def __init__(self, cuda: Any, index: int) -> None:
        self._cuda, self._index = cuda, index

    def mark(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self._index))
        return event

    def passed(self, mark: Any) -> bool:
        return bool(mark.query())

    def seconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1000


def loop_clock() -> Clock:
    """That of the GPU which holds most of this process's tensors, or else the host's. It never starts CUDA."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return HostClock()
    # The current device would not do: `model.to("cuda:1")` leaves it at 0.
    index = max(range(cuda.device_count()), key=cuda.memory_allocated)
    return CudaClock(cuda, index) if cuda.memory_allocated(index) else HostClock()
