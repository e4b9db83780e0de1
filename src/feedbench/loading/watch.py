"""`feedbench.watch`: measures how long the user's own loop waits for its own loader."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from feedbench.loading.watch_meter import Meter

_CALLS = Counter[str]()
# Python and Lightning look for these on the class, so `__getattr__` cannot pass them on.
_ON_THE_CLASS = ("__len__", "__getitem__", "__next__", "__enter__", "__exit__", "state_dict", "load_state_dict")


class Watch:
    """Stands in for the loader. All but iterating and `summary` goes straight to it."""

    _meter: Meter
    _running: Iterator[Any] | None

    def __init__(self, meter: Meter) -> None:
        vars(self).update(_meter=meter, _running=None)

    def __iter__(self) -> Iterator[Any]:
        since = time.perf_counter()
        return self._meter.epoch(iter(self._meter.loader), since)

    def summary(self) -> dict[str, Any]:
        """This rank's totals so far, with the keys of the log. The figures are None until a step has been measured."""
        if watched := self._meter.watched():
            return watched.row()
        return {"steps": 0, **dict.fromkeys(("wait_share", "samples_per_s", "demand_samples_per_s"))}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._meter.loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._meter.loader, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        meter = self._meter
        return _watching, (meter.loader, meter.log, meter.batch_size, meter.name)


def _next(self: Watch) -> Any:
    running = self._running or self._meter.epoch(self._meter.loader, time.perf_counter())
    vars(self)["_running"] = None
    batch = next(running)
    vars(self)["_running"] = running
    return batch


def _enter(self: Watch) -> Watch:
    self._meter.loader.__enter__()
    return self


def _passed_on(name: str) -> Any:
    return lambda self, *args, **kwargs: getattr(self._meter.loader, name)(*args, **kwargs)


@cache
def _class_with(names: tuple[str, ...]) -> type[Watch]:
    own = {"__next__": _next, "__enter__": _enter}
    return type("Watch", (Watch,), {name: own.get(name) or _passed_on(name) for name in names})


def _watching(loader: Any, log: str | os.PathLike[str] | None, batch_size: int | None, name: str) -> Watch:
    names = tuple(each for each in _ON_THE_CLASS if hasattr(loader, each))
    return _class_with(names)(Meter(loader, log, batch_size, name))


def watch(loader: Iterable[Any], log: str | os.PathLike[str] | None = None, *, batch_size: int | None = None) -> Any:
    """Wraps any loader, and says after each epoch how much of the time the loop waited for it.

        for images, labels in feedbench.watch(loader, "steps.json"):
            ...

    `log` is a file for `training.logs`, which all ranks can share. `batch_size` is needed only where neither the loader
    nor its batches show it. docs/reference/watch.md has the method and its limits.
    """
    if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
        raise TypeError(f"watch takes a loader or another iterable of batches, not {type(loader).__name__}")
    if batch_size is not None and (type(batch_size) is not int or batch_size < 1):
        raise ValueError(f"batch_size must be a whole number of at least 1, not {batch_size!r}")
    # Ranks know the same loop by the line that wraps it, even if one of them watches other loops too.
    caller = sys._getframe(1)
    line = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
    _CALLS[line] += 1
    return _watching(loader, log, batch_size, f"{line}/{_CALLS[line]}")
