"""Imports with the garbage collector paused, since it would scan all of torch many times over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any


@contextmanager
def quick_imports() -> Iterator[None]:
    """Put the imports of heavy modules in this block."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
            # The collection that is now due must not fall into a measurement.
            gc.collect()


def import_quickly(name: str) -> Any:
    """`name` is a module or `module:function`."""
    with quick_imports():
        return resolve_name(name)
