"""What `open_loader` starts from: the settings that were measured, as the export's loader.json has them."""

from collections.abc import Mapping
from typing import Any

import torch

from feedbench.digests import library_version
from feedbench.loading.engines import engine_kind, engines_for
from feedbench.loading.engines.choice import obstacle
from feedbench.loading.engines.settings import Settings
from feedbench.loading.ranks import own_cores
from feedbench.loading.stores import Access


def default_workers(recommended: Mapping[str, Any], world_size: int) -> int:
    """The recommended workers per core, for this rank's share of this machine's cores."""
    cores = own_cores(world_size)
    if "workers" not in recommended:
        return max(1, round(cores))
    workers, measured = recommended["workers"], recommended["cores"]
    # A loader that did not need all the cores there will not use more here.
    return int(max(1, round(cores * workers / measured if workers >= measured else min(workers, cores))))


def default_engine(access: tuple[Access, ...], recommended: dict[str, Any], settings: Settings, crops: bool) -> str:
    """The recommended one. The simplest reads the same files where that is missing or cannot do what is asked."""
    simplest = engines_for(access)[0]
    name: str = recommended.get("engine", simplest)
    kind = engine_kind(name)
    present = all(map(library_version, kind.requires)) and (not kind.on_gpu or torch.cuda.is_available())
    name = name if present and not obstacle(name, settings, crops) else simplest
    # Only processes can share the steps that run in Python.
    return "torch" if name == "threads" and any(recipe.python for recipe in settings.recipes) else name
