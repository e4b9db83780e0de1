"""Real work on a device, in amounts of a known length, to stand in for a training step that a loader competes with."""

import time

import torch

_CALIBRATION_S = 0.3


class DeviceWork:
    """Products of matrices. Make it while the device is idle: a loader that then takes device time slows the work."""

    def __init__(self, device: torch.device) -> None:
        self._device, side = device, 2048 if device.type == "cuda" else 192
        self._matrix, self._product = (torch.randn(side, side, device=device) for _ in range(2))
        self._product_s, self._owed_s = 1.0, 0.0
        count = 4
        # The shorter rounds load the library and bring the device up to its working clock.
        while (seconds := self._time(count)) < _CALIBRATION_S or count == 4:
            count *= 2
        self._product_s = seconds / count

    def _multiply(self, count: int) -> None:
        for _ in range(count):
            torch.mm(self._matrix, self._matrix, out=self._product)

    def _time(self, count: int) -> float:
        started = time.perf_counter()
        self._multiply(count)
        self.wait()
        return time.perf_counter() - started

    def launch(self, seconds: float) -> None:
        """Queues what takes the idle device so long. What is less than a whole product is owed to the next call."""
        count, self._owed_s = divmod(self._owed_s + seconds, self._product_s)
        self._multiply(int(count))

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
