"""Imports with the garbage collector paused, since it would scan all of torch many times over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def quick_imports() -> Iterator[None]:
    """Put the imports of heavy modules in this block."""
    with collector_paused():
        yield
    if gc.isenabled():
        gc.collect()  # The collection that is now due must not fall into a measurement.
