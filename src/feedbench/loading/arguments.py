"""Checks the arguments of the public calls, and settles those that were left out."""

import pickle
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from feedbench.digests import library_version
from feedbench.loading.engines import engine_kind, engines_for
from feedbench.loading.engines.choice import obstacle
from feedbench.loading.engines.settings import Settings
from feedbench.loading.ranks import own_cores
from feedbench.loading.samples.protocol import Samples


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_device(device: torch.device | str | int | None) -> torch.device:
    place = torch.device("cpu" if device is None else device)
    if place.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {place}, but torch finds no CUDA device")
    return place


def default_workers(recommended: Mapping[str, Any], world_size: int) -> int:
    """The recommended workers per core, for this rank's share of this machine's cores."""
    cores = own_cores(world_size)
    if "workers" not in recommended:
        return max(1, round(cores))
    workers, measured = recommended["workers"], recommended["cores"]
    # A loader that did not need all the cores there will not use more here.
    return int(max(1, round(cores * workers / measured if workers >= measured else min(workers, cores))))


def _can_reach_workers(samples: Samples, settings: Settings) -> bool:
    """A worker that is not forked gets its recipes pickled, which a lambda cannot be."""
    if samples.forkable and settings.start_method in (None, "fork") and sys.platform == "linux":
        return True
    try:
        pickle.dumps(settings.recipes)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def default_engine(samples: Samples, recommended: Mapping[str, Any], settings: Settings, crops: bool) -> str:
    """The recommended one. The simplest reads the same files where that is missing or cannot do what is asked."""
    access, leaves = samples.access, samples.leaves()
    simplest = engines_for(access)[0]
    name: str = recommended.get("engine", simplest)
    kind = engine_kind(name)
    present = all(map(library_version, kind.requires)) and (not kind.on_gpu or torch.cuda.is_available())
    name = name if present and name in engines_for(access) and not obstacle(name, settings, crops) else simplest
    # Only processes can share the work that runs in Python.
    in_python = any(recipe.python for recipe in settings.recipes)
    in_python |= "indexed" in access and 2 * sum(leaf.decoded_in_python for leaf in leaves) > sum(map(len, leaves))
    return "torch" if name == "threads" and in_python and _can_reach_workers(samples, settings) else name
