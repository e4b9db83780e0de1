"""Makes the random generators that a Python step uses depend on its sample alone, and gives them back untouched."""

import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

# A step may refer to a whole dataset or a model, among whose lists no generator hides.
_LONGEST_CONTAINER, _MOST_OBJECTS = 256, 50_000
_turn = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_turn=threading.RLock()))


class Generator(NamedTuple):
    seed: Callable[[int], object]
    save: Callable[[], Any]
    restore: Callable[[Any], object]


def _as_generator(held: Any) -> Generator | None:
    if isinstance(held, random.Random) and not isinstance(held, random.SystemRandom):
        return Generator(held.seed, held.getstate, held.setstate)
    if isinstance(held, np.random.RandomState):
        return Generator(held.seed, held.get_state, held.set_state)
    if isinstance(held, np.random.BitGenerator):
        restore = partial(setattr, held, "state")
        return Generator(lambda seed: restore(type(held)(seed).state), lambda: held.state, restore)
    if isinstance(held, torch.Generator) and held.device.type == "cpu":
        return Generator(held.manual_seed, held.get_state, held.set_state)
    return None


def _is_the_users(module: Any) -> bool:
    """A library's globals lead to all of the library."""
    name = str(module)
    file = str(getattr(sys.modules.get(name), "__file__", ""))
    top = name.partition(".")[0]
    return top not in sys.stdlib_module_names and top != "feedbench" and "-packages" not in file


def _referred_to(held: Any) -> Iterable[Any]:
    if isinstance(held, dict | list | tuple):
        return () if len(held) > _LONGEST_CONTAINER else [*(held.values() if isinstance(held, dict) else held)]
    if isinstance(held, np.random.Generator):
        return [held.bit_generator]
    if isinstance(held, FunctionType):
        found = [held.__defaults__, held.__kwdefaults__]
        for cell in held.__closure__ or ():
            with suppress(ValueError):  # It is not assigned yet.
                found.append(cell.cell_contents)
        return [*found, *(map(held.__globals__.get, held.__code__.co_names) if _is_the_users(held.__module__) else ())]
    if isinstance(held, MethodType | BuiltinMethodType | staticmethod | classmethod):
        return [getattr(held, name, None) for name in ("__self__", "__func__")]
    if isinstance(held, partial):
        return [held.func, held.args, held.keywords]
    if isinstance(held, ModuleType):
        return [value for name, value in vars(held).items() if name[:2] != "__"] if _is_the_users(held.__name__) else ()
    if isinstance(held, type):
        return [*vars(held).values(), *held.__bases__] if _is_the_users(held.__module__) else ()
    slots = (getattr(held, name, None) for name in getattr(type(held), "__slots__", ()))
    return [*getattr(held, "__dict__", {}).values(), *slots, type(held)]


def find_generators(steps: Iterable[Any]) -> list[Generator]:
    """Those of `random`, NumPy and torch, and all that the steps hold or name, in an order that never varies."""
    waiting = deque([random.random.__self__, np.random.mtrand._rand, torch.default_generator, *steps])  # type: ignore[attr-defined]
    found, seen = [], dict[int, Any]()
    while waiting and len(seen) < _MOST_OBJECTS:
        held = waiting.popleft()
        if id(held) not in seen and not isinstance(held, str | bytes | int | float | np.ndarray | torch.Tensor | None):
            seen[id(held)] = held
            if generator := _as_generator(held):
                found.append(generator)
            else:
                with suppress(Exception):  # A proxy may raise anything when it is looked into.
                    waiting.extend(_referred_to(held))
    return found


@contextmanager
def borrowed(generators: list[Generator]) -> Iterator[None]:
    """For Python steps, which also keep to one of torch's threads. The training loop must not be running meanwhile."""
    with _turn:
        states, threads = [each.save() for each in generators], torch.get_num_threads()
        try:
            if threads > 1:
                torch.set_num_threads(1)
            yield
        finally:
            if threads > 1:
                torch.set_num_threads(threads)
            for each, state in zip(generators, states, strict=True):
                each.restore(state)
