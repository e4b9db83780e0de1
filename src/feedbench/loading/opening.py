"""`feedbench.open_loader`: trains from an export through the engines that were measured."""

import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from feedbench.loading.arguments import chances, whole
from feedbench.loading.defaults import default_engine
from feedbench.loading.devices import Delivery, can_pin
from feedbench.loading.engines import ENGINES, engine_kind
from feedbench.loading.engines.settings import Settings
from feedbench.loading.feed import Feed
from feedbench.loading.fields import Fields
from feedbench.loading.folders.splits import SPLITS
from feedbench.loading.loader import Loader
from feedbench.loading.recipes.choosing import choose_views
from feedbench.loading.recipes.explaining import python_notice
from feedbench.loading.recipes.geometry import Cover, Resize
from feedbench.loading.recipes.recipe import Transform
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.sources import open_samples

_OPENED = Counter[str]()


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


def open_loader(
    path: str | os.PathLike[str],
    *,
    batch_size: int | None = None,
    workers: int | None = None,
    split: str | None = None,
    recipe: Transform | str | Sequence[Transform | str] | None = None,
    pipeline: str | None = None,
    transform: Transform | str | None = None,
    shuffle: bool | None = None,
    seed: int | None = None,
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
    weights: str | Sequence[float] | np.ndarray | torch.Tensor | None = None,
    fields: Sequence[str] | None = None,
    pad: bool = True,
    device: torch.device | str | int | None = None,
    pin_memory: bool = False,
    dtype: torch.dtype | None = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source: Mapping[str, Any] | None = None,
) -> Loader:
    """Opens an export. What is left out follows the recommendation."""
    arguments = dict(locals())
    opened = open_samples(path, split, checksums, cache_dir, cache_size, storage_options, source)
    stored, recommended = opened.samples, opened.recommended
    for_training = opened.split == opened.splits[0] and opened.split.lower() not in SPLITS[1:]

    recipes, as_list, evaluates = choose_views(arguments, recommended, for_training)
    if weights is not None and shuffle is False:
        raise ValueError("weights draws samples at random, so it cannot go with shuffle=False")
    settings = Settings(
        batch_size=whole("batch_size", recommended.get("batch_size", 64) if batch_size is None else batch_size, 1),
        workers=0,
        recipes=recipes,
        shuffle=(weights is not None or (for_training and not evaluates)) if shuffle is None else bool(shuffle),
        seed=0 if seed is None else whole("seed", seed, 0),
        drop_last=bool(drop_last),
        pad=bool(pad),
        start_method=recommended.get("start_method"),
        **{key: value for name in ENGINES for key, value in recommended.get(name, {}).items()},
    )
    place = torch.device("cpu" if device is None else device)
    if place.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {place}, but torch finds no CUDA device")

    wanted = None if fields is None else Fields(stored, fields)
    engine = engine or default_engine(stored.access, recommended, settings, bool(wanted and "crop" in wanted.names))
    place = (
        torch.device("cuda") if device is None and engine_kind(engine).on_gpu and torch.cuda.is_available() else place
    )
    # An engine that renders looks the values up as it writes. To any other device, bytes travel quicker.
    by_engine, pin = place.type == "cpu" and engine_kind(engine).renders, bool(pin_memory) and can_pin()
    settings = replace(
        settings,
        weights=None if weights is None else chances(weights, stored.labels),
        recipes=recipes if by_engine else tuple(recipe.as_bytes() for recipe in recipes),
        pinned=pin or place.type == "cuda",
    )
    pin = pin and place.type == "cpu"
    direct = place.type == "cpu" and not pin and settings.recipes == recipes and not engine_kind(engine).on_gpu
    delivery = None if direct else Delivery(place, () if by_engine else recipes, pin)
    workers, rank, world_size = (
        None if value is None else whole(name, value, least)
        for name, value, least in (("workers", workers, 0), ("rank", rank, 0), ("world_size", world_size, 1))
    )
    feed = Feed(stored, engine, settings, workers, recommended, as_list, wanted, delivery)
    loader = Loader(feed, rank, world_size, seed is not None, _name_among_ranks(f"{stored.source}/{opened.split}"))
    if isinstance(stored, ExportSamples):
        _warn_of_enlarging(stored, settings)
    if notice := python_notice(recipes):
        logging.getLogger("feedbench").warning("feedbench: %s", notice)
    return loader
