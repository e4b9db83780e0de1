"""Turns a rank's share of an epoch into batches as the user gets them. It knows nothing of which epoch comes next."""

import os
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

from feedbench.loading.defaults import default_workers
from feedbench.loading.devices import BatchViews, Delivery
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.guarding import intact
from feedbench.loading.engines.order import Share
from feedbench.loading.engines.protocol import Batch, OrderedEngine, Settings
from feedbench.loading.fields import Fields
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
    as_list: bool
    """A batch's images are a list with a tensor for each view."""
    fields: Fields | None
    delivery: Delivery | None

    def __post_init__(self) -> None:
        self._engines: dict[tuple[int, int, int, int | None], OrderedEngine] = {}
        self._running: WeakSet[Items] = WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engines": None, "_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def engine(self, rank: int, world_size: int, workers: int | None = None) -> OrderedEngine:
        """Each process has its own."""
        if (key := (os.getpid(), rank, world_size, workers)) not in self._engines:
            _INHERITED.extend(engine for (process, *_), engine in self._engines.items() if process != key[0])
            workers = self.workers if workers is None else workers
            workers = default_workers(self.recommended, world_size) if workers is None else workers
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
            own = boxes if boxes is None or self.as_list else boxes[:, 0]
            return *item, self.fields.of(share.draws[places] % engine.count, places >= share.real, own)

        return intact(engine, self.samples, share, item_of)

    def _as_delivered(self, item: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self.as_list:
            return item[0].images[0], *item[1:]
        if self.fields and "crop" in item[2]:
            item[2]["crop"] = list(item[2]["crop"])
        return list(item[0].images), *item[1:]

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
