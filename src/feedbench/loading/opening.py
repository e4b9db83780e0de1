"""`feedbench.open_loader`: trains from a folder of pictures, or from an export through the engine that was measured."""

import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler

from feedbench.loading.arguments import whole
from feedbench.loading.dataset import Chosen, Source, transform_for
from feedbench.loading.engines import ENGINES
from feedbench.loading.engines.settings import Settings
from feedbench.loading.feed import make_feed
from feedbench.loading.fields import Fields
from feedbench.loading.loader import Loader
from feedbench.loading.recipes.choosing import choose_views, rereader
from feedbench.loading.recipes.explaining import python_notice
from feedbench.loading.recipes.geometry import Cover, Resize
from feedbench.loading.recipes.recipe import Transform
from feedbench.loading.sampled import SampledLoader
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.selection import chances, select


class _Default(int):
    """Tells a seed that was left out from a 0 that was given."""


_NO_SEED, _OPENED = _Default(0), Counter[str]()


def _name_among_ranks(source: str) -> str:
    """Ranks know the same loader by the line that opens it, even if one of them opens other loaders too."""
    caller = sys._getframe(2)
    _OPENED[line := f"{source}/{caller.f_code.co_name}:{caller.f_lineno}"] += 1
    return f"{line}/{_OPENED[line]}"


def _warn_of_enlarging(split: ExportSamples, settings: Settings) -> None:
    resizing = (
        each for each in settings.recipes if any(isinstance(move, Resize | Cover) for move in each.geometry.moves)
    )
    for height, width in {recipe.size for recipe in resizing if recipe.size}:
        if np.mean((split.heights < height) | (split.widths < width)) > 0.5:
            stored = f"{np.median(split.heights):.0f} x {np.median(split.widths):.0f}"
            warnings.warn(
                f"{split.folder}: the size {height} x {width} is larger than most stored pictures (typically {stored}, "
                f"as {split.description.encoding}), so they are enlarged and gain no detail",
                stacklevel=3,
            )


def _batch_sampler(arguments: Mapping[str, Any], batch_size: int) -> Any:
    sampler, batch_sampler = arguments["sampler"], arguments["batch_sampler"]
    if sampler is None and batch_sampler is None:
        return None
    name, unused = "sampler", {"shuffle": False, "weights": None, "repeats": 1, "rank": None, "world_size": None}
    if batch_sampler is not None:
        name, unused = "batch_sampler", unused | {"sampler": None, "batch_size": None, "drop_last": False}
    for key, usual in (unused | {"pad": True}).items():
        if (value := arguments[key]) is not None and (usual is None or value != usual):
            raise ValueError(f"{key} cannot go with {name}, which chooses this rank's samples and their order")
    if "padding" in (arguments["fields"] or ()):
        raise ValueError(
            f"the field padding cannot go with {name}, which pads by itself; ask for index to tell repeats"
        )
    if not hasattr(arguments[name], "__len__"):
        raise ValueError(f"{name} must have a length, since it makes an epoch; speed_up takes one without")
    return BatchSampler(sampler, batch_size, bool(arguments["drop_last"])) if batch_sampler is None else batch_sampler


def open_loader(
    path: Source | Sequence[Source],
    *,
    batch_size: int | None = None,
    workers: int | None = None,
    split: str | Sequence[str] | None = None,
    recipe: Transform | str | Sequence[Transform | str] | None = None,
    pipeline: str | None = None,
    transform: Transform | str | None = None,
    shuffle: bool | None = None,
    seed: int = _NO_SEED,
    drop_last: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    size: int | tuple[int, int] | None = None,
    engine: str | None = None,
    checksums: bool | None = None,
    scale: tuple[float, float] | None = None,
    ratio: tuple[float, float] | None = None,
    flip: float | None = None,
    crop_pct: float | None = None,
    interpolation: str | None = None,
    views: Sequence[Mapping[str, Any]] | None = None,
    subset: Chosen | None = None,
    exclude: Chosen | None = None,
    classes: Sequence[str] | None = None,
    weights: str | Sequence[float] | Mapping[Any, float] | np.ndarray | torch.Tensor | None = None,
    repeats: int = 1,
    sampler: Iterable[int] | None = None,
    batch_sampler: Iterable[Sequence[int]] | None = None,
    fields: Sequence[str] | None = None,
    pad: bool = True,
    device: torch.device | str | int | None = None,
    pin_memory: bool = False,
    contiguous: bool = False,
    dtype: torch.dtype | None = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source: Mapping[str, Any] | None = None,
) -> Loader:
    """Opens a folder, an export or a Dataset. What is left out follows the export's recommendation."""
    arguments = dict(locals())
    selection = select(path, arguments)
    samples, recommended = selection.samples, selection.recommended
    arguments["recipe"] = transform_for(path, recipe)
    chosen = choose_views(arguments, recommended, selection.for_training)
    batch_size = whole("batch_size", recommended.get("batch_size", 64) if batch_size is None else batch_size, 1)
    batch_sampler, repeats = _batch_sampler(arguments, batch_size), whole("repeats", repeats, 1)
    if (draws := "weights" if weights is not None else "repeats" if repeats > 1 else None) and shuffle is False:
        raise ValueError(f"{draws} draws samples at random, so it cannot go with shuffle=False")
    if shuffle is None:
        shuffle = batch_sampler is None and bool(draws or (selection.for_training and not chosen.evaluates))
    settings = Settings(
        batch_size=batch_size,
        workers=0,
        shuffle=bool(shuffle),
        weights=None if weights is None else chances(selection, weights),
        repeats=repeats,
        sampled=batch_sampler is not None,
        seed=whole("seed", seed, 0),
        drop_last=bool(drop_last),
        pad=bool(pad),
        start_method=recommended.get("start_method"),
        **{key: value for name in ENGINES for key, value in recommended.get(name, {}).items()},
    )
    feed = make_feed(
        samples, chosen, settings, None if fields is None else Fields(samples, fields), arguments, recommended
    )
    feed.reread = rereader(arguments, recommended, selection.for_training)
    name = _name_among_ranks(f"{samples.source}/{selection.name}")
    if batch_sampler is None:
        rank = None if rank is None else whole("rank", rank, 0)
        world_size = None if world_size is None else whole("world_size", world_size, 1)
        loader = Loader(feed, selection, rank, world_size, seed is not _NO_SEED, name)
    else:
        loader = SampledLoader(feed, selection, batch_sampler, seed is not _NO_SEED, name)
    for export in (leaf for leaf in samples.leaves() if isinstance(leaf, ExportSamples)):
        _warn_of_enlarging(export, feed.settings)
    if notice := python_notice(chosen.recipes):
        logging.getLogger("feedbench").warning("feedbench: %s", notice)
    return loader
