"""`feedbench.watch`: stands in for the user's own loader, so that the loop's waits for it can be measured."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar

from feedbench.loading.watching.meter import Meter

_CALLS = Counter[str]()
# Python and Lightning look for these on the class, so `__getattr__` cannot pass them on.
_ON_THE_CLASS = ("__len__", "__getitem__", "__next__", "__enter__", "__exit__", "state_dict", "load_state_dict")


class Watch:
    """Stands in for the loader. All but iterating and `summary` goes straight to it.

    Each one has a class of its own, which holds the meter. A class is freed late, so only the object holds the loader.
    """

    __slots__ = ("__wrapped__", "_running")
    __wrapped__: Any
    _running: Iterator[Any] | None
    _meter: ClassVar[Meter]

    def __iter__(self) -> Iterator[Any]:
        return self._meter.epoch(self.__wrapped__, iter)

    def summary(self) -> dict[str, Any]:
        """This rank's totals so far, with the keys of the log. The figures are None until a step has been measured."""
        if watched := self._meter.watched():
            return watched.row()
        return {"steps": 0, **dict.fromkeys(("wait_share", "samples_per_s", "demand_samples_per_s"))}

    def __getattr__(self, name: str) -> Any:
        # Accelerate asks this just before it rebuilds a loader, and may have been imported after `watch` was called.
        if name == "_is_accelerate_prepared":
            _follow_accelerate()
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _watching, (self.__wrapped__, self._meter.log, self._meter.batch_size, self._meter.name)

    def __del__(self) -> None:
        """Hides that of the loader's class, since the loader may outlive this."""


def _next(self: Watch) -> Any:
    running = self._running or self._meter.epoch(self.__wrapped__, lambda iterator: iterator)
    object.__setattr__(self, "_running", None)
    batch = next(running)
    object.__setattr__(self, "_running", running)
    return batch


def _enter(self: Watch) -> Watch:
    self.__wrapped__.__enter__()
    return self


def _passed_on(name: str) -> Any:
    return lambda self, *args, **kwargs: getattr(self.__wrapped__, name)(*args, **kwargs)


def _stand_in(loader: Any, meter: Meter) -> Watch:
    kind, own = type(loader), {"__next__": _next, "__enter__": _enter}
    members = {name: own.get(name) or _passed_on(name) for name in _ON_THE_CLASS if hasattr(loader, name)}
    members["_meter"] = meter
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(loader, data.DataLoader):
        # Training frameworks divide only a real DataLoader among the ranks. Lightning does so by reading its `vars`
        # and calling its class with another sampler, and what it gets is then watched too.
        members["__new__"] = lambda _, *args, **kwargs: _stand_in(kind(*args, **kwargs), meter)
        made: Watch = object.__new__(type(kind.__name__, (Watch, kind), members))
        object.__setattr__(made, "__dict__", vars(loader))
        _follow_accelerate()
    else:
        made = object.__new__(type("Watch", (Watch,), members))
    object.__setattr__(made, "__wrapped__", loader)
    object.__setattr__(made, "_running", None)
    return made


def _follow_accelerate() -> None:
    """Accelerate's `prepare` builds a loader of its own class from a DataLoader's parts, and offers no hook.

    So its function is wrapped, once, to watch the new loader where the old one was watched. Others pass unchanged.
    """
    module: Any = sys.modules.get("accelerate.accelerator")
    prepare = getattr(module, "prepare_data_loader", None)
    if prepare is None or hasattr(prepare, "follows_watch"):
        return

    @wraps(prepare)
    def prepare_and_watch(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataloader, Watch):
            return _stand_in(prepare(dataloader.__wrapped__, *args, **kwargs), dataloader._meter)
        return prepare(dataloader, *args, **kwargs)

    vars(prepare_and_watch)["follows_watch"] = True
    module.prepare_data_loader = prepare_and_watch


def _watching(loader: Any, log: str | os.PathLike[str] | None, batch_size: int | None, name: str) -> Watch:
    return _stand_in(loader, Meter(log, batch_size, name))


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
    plain = loader.__wrapped__ if isinstance(loader, Watch) else loader
    return _watching(plain, log, batch_size, f"{line}/{_CALLS[line]}")
