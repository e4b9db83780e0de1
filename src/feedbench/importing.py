"""Imports with the garbage collector paused, since it would scan all of torch many times over."""

import gc
from pkgutil import resolve_name
from typing import Any


def import_quickly(name: str) -> Any:
    """`name` is a module or `module:function`."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        if collecting:
            gc.enable()
            # The collection that is now due must not fall into a measurement.
            gc.collect()
