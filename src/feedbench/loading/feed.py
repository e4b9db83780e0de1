"""Turns a rank's share of an epoch into batches as the user gets them. It knows nothing of which epoch comes next."""

import inspect
import os
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

import torch

from feedbench.loading.arguments import checked_device, default_engine, default_workers, whole
from feedbench.loading.devices import BatchViews, Delivery, can_pin
from feedbench.loading.engines import engine_kind
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.guarding import intact
from feedbench.loading.engines.order import Share
from feedbench.loading.engines.protocol import Batch, OrderedEngine, Settings
from feedbench.loading.fields import Fields
from feedbench.loading.recipes.choosing import Views, choose_views
from feedbench.loading.samples.protocol import Samples

Items = Generator[tuple[Any, ...], None, None]
_INHERITED: list[object] = []
"""What a forked child has of its parent's iterations. Dropping that would end the parent's workers."""


@dataclass(eq=False)
class Feed:
    samples: Samples
    engine_name: str
    settings: Settings
    """But for the rank and the workers."""
    workers: int | None
    """None follows the recommendation, for this rank's cores."""
    recommended: Mapping[str, Any]
    views: Views
    fields: Fields | None
    delivery: Delivery | None
    reread: Callable[[], Views] | None = None
    """Gives the views again from the user's own transform, which a schedule may have changed."""

    def __post_init__(self) -> None:
        self._engines: dict[tuple[int, int, int, int | None], OrderedEngine] = {}
        self._running: WeakSet[Items] = WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engines": None, "_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def layout(self) -> str:
        where = f", on {self.delivery.device}" if self.delivery and self.delivery.device.type != "cpu" else ""
        last = "with the channels last in memory (contiguous=True changes that)"
        return ("contiguous in memory" if self.settings.planar else last) + where

    def workers_among(self, world_size: int) -> int:
        return default_workers(self.recommended, world_size) if self.workers is None else self.workers

    def with_views(self, views: Views) -> "Feed":
        feed = replace(self, settings=replace(self.settings, recipes=views.recipes), views=views)
        renders = engine_kind(self.engine_name).renders
        if not renders or (self.delivery and self.delivery.device.type != "cpu"):
            feed.settings = replace(self.settings, recipes=tuple(recipe.as_bytes() for recipe in views.recipes))
            feed.delivery = (self.delivery or Delivery(torch.device("cpu"))).with_recipes(views.recipes)
        return feed

    def begin_epoch(self) -> None:
        """Python steps get new workers, as in a stock DataLoader, which see what the loop has changed in them."""
        running = any(inspect.getgeneratorstate(items) != inspect.GEN_CLOSED for items in self._running)
        if any(recipe.python for recipe in self.views.recipes) and not running:
            self.close()

    def engine(self, rank: int, world_size: int, workers: int | None = None) -> OrderedEngine:
        """Each process has its own."""
        if (key := (os.getpid(), rank, world_size, workers)) not in self._engines:
            _INHERITED.extend(engine for (process, *_), engine in self._engines.items() if process != key[0])
            workers = self.workers_among(world_size) if workers is None else workers
            settings = replace(self.settings, workers=workers, rank=rank, world_size=world_size)
            crops = bool(self.fields and "crop" in self.fields.names)
            self._engines[key] = make_engine(self.engine_name, self.samples, settings, crops)
        return self._engines[key]

    def _items(self, engine: OrderedEngine, share: Share) -> Items:
        def item_of(batch: Batch) -> tuple[Any, ...]:
            item, places = (BatchViews((batch.images, *batch.other_views), batch.rows), batch.labels), batch.places
            if self.fields is None or places is None:
                return item
            boxes = batch.boxes if "crop" in self.fields.names else None
            own = boxes if boxes is None or self.views.as_list else boxes[:, 0]
            return *item, self.fields.of(share.draws[places] % engine.count, places >= share.real, own, batch.moved)

        return intact(engine, self.samples, share, item_of)

    def _as_delivered(self, item: tuple[Any, ...]) -> tuple[Any, ...]:
        (images, _), labels, *values = item
        fields = [self.fields.delivered(values[0], self.views.as_list)] if self.fields and values else []
        return list(images) if self.views.as_list else images[0], labels, *fields

    def deliver(self, engine: OrderedEngine, share: Share) -> Items:
        """It starts the workers again where they were closed in mid-epoch, or stayed behind in a fork."""
        while True:
            process, made = os.getpid(), self._items(engine, share)
            items = self.delivery(made) if self.delivery else made
            self._running |= {made, items}
            try:
                while process == os.getpid() and (item := next(items, None)):
                    share = replace(share, skip=share.skip + 1)
                    yield self._as_delivered(item)
            finally:
                if process == os.getpid():
                    with closing(made):
                        items.close()
                else:
                    _INHERITED.extend((made, items))
            if process != os.getpid():
                engine = self.engine(engine.settings.rank, engine.settings.world_size, engine.settings.workers)
            elif made in self._running:
                return

    def close(self) -> None:
        own = [engine for (process, *_), engine in self._engines.items() if process == os.getpid()]
        for items in list(self._running) if len(own) == len(self._engines) else ():
            with suppress(ValueError):  # It is running in another thread.
                items.close()
            self._running.discard(items)
        for engine in own:
            engine.stop()


def make_feed(
    samples: Samples,
    views: Views,
    settings: Settings,
    fields: Fields | None,
    arguments: Mapping[str, Any],
    recommended: Mapping[str, Any],
) -> Feed:
    """`settings` has the order. `open_loader`'s arguments choose the engine, and where the batches go."""
    recipes, device, workers = views.recipes, arguments.get("device"), arguments.get("workers")
    settings = replace(
        settings, recipes=recipes, planar=bool(arguments.get("contiguous")), moved=fields.moving if fields else ()
    )
    crops = bool(fields and "crop" in fields.names)
    if crops and arguments.get("recipe") is not None and not all(recipe.only_crops for recipe in recipes):
        raise ValueError("the field crop cannot tell how this recipe moves a picture; ask for boxes or mask instead")
    kind = engine_kind(name := arguments.get("engine") or default_engine(samples, recommended, settings, crops))
    place = checked_device("cuda" if device is None and kind.on_gpu and torch.cuda.is_available() else device)
    # An engine that renders looks the values up as it writes. To any other device, bytes travel quicker.
    by_engine, pin = place.type == "cpu" and kind.renders, bool(arguments.get("pin_memory")) and can_pin()
    settings = replace(
        settings,
        recipes=recipes if by_engine else tuple(recipe.as_bytes() for recipe in recipes),
        narrow_masks=place.type != "cpu",
        pinned=pin or place.type == "cuda",
    )
    direct = place.type == "cpu" and not pin and settings.recipes == recipes and not kind.on_gpu
    delivery = None if direct else Delivery(place, () if by_engine else recipes, pin and place.type == "cpu")
    if any(recipe.steps or recipe.python for recipe in recipes) and views != choose_views({}, recommended):
        # The workers that were enough for what was measured may be too few for this.
        recommended = {key: value for key, value in recommended.items() if key != "workers"}
    workers = None if workers is None else whole("workers", workers, 0)
    return Feed(samples, name, settings, workers, recommended, views, fields, delivery)
