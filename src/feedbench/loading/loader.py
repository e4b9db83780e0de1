"""What `open_loader` returns."""

import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import get_worker_info

from feedbench.errors import UserError
from feedbench.loading.arguments import whole
from feedbench.loading.dataset import PictureDataset, read_only
from feedbench.loading.engines.order import Progress, Share, shuffle_quality_of
from feedbench.loading.engines.protocol import OrderedEngine
from feedbench.loading.feed import Feed, Items
from feedbench.loading.position import Cursor, Position, differences
from feedbench.loading.ranks import first_told, launched_rank, refuse_unknown_ranks, settle_rank
from feedbench.loading.recipes.choosing import Views
from feedbench.loading.recipes.explaining import explain
from feedbench.loading.recipes.recipe import resized
from feedbench.loading.recipes.views import checked_size
from feedbench.loading.selection import Selection
from feedbench.loading.showing import sheet, unbatched

_SPENT = defaultdict[tuple[str, int, int], set[int]](set)
"""The shuffled epochs that this process has delivered, by the samples, the rank and the number of ranks."""
_AS_A_DATASET = "feedbench.open_dataset(path, transform=transform)"


def _refuse_accelerate() -> None:
    """It divides, counts and resumes only a real DataLoader, and would get the schedule and the metrics wrong."""
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    if state and state._shared_state:
        raise UserError(
            "Accelerate and Trainer can drive only a real DataLoader. In place of open_loader, write "
            f"feedbench.speed_up(DataLoader({_AS_A_DATASET}, batch_size, shuffle=True)). To keep a loader that has "
            "no sampler from Accelerate, give it rank and world_size."
        )


class Loader:
    """Yields `(images, labels)`, and with `fields` also a dict. Images are (batch, 3, height, width), channels last."""

    def __init__(
        self, feed: Feed, selection: Selection, rank: int | None, world_size: int | None, seeded: bool, name: str
    ) -> None:
        """What is None is settled when it is needed. The same loader has the same `name` on all ranks."""
        self._feed, self._samples, self._rank, self._world_size = feed, feed.samples, rank, world_size
        self._seeded, self._name, self._position, self._finished = seeded, name, Position(), 0
        self._selection, self._first_views = selection, feed.views
        self._dataset: PictureDataset | None = None
        self._size: tuple[int, int] | None = None
        # Making an engine now refuses what it cannot do. Half of a rank may still be waiting for its process group.
        waits = (rank is None) != (world_size is None) and launched_rank()[1] == 1
        self._engine_for(*((0, 1) if waits else settle_rank(rank, world_size)))

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"setting {name} would not change the batches; open the loader again with it")
        super().__setattr__(name, value)

    def _engine_for(self, rank: int, world_size: int) -> OrderedEngine:
        if self.drop_last and len(self._samples) < world_size * self.batch_size:
            raise UserError(
                f"{self._samples.source}: drop_last leaves no batch, since {len(self._samples):,} samples do not "
                f"fill {world_size} x {self.batch_size}; lower batch_size, or leave drop_last out."
            )
        return self._feed.engine(rank, world_size)

    @property
    def _engine(self) -> OrderedEngine:
        return self._engine_for(*settle_rank(self._rank, self._world_size))

    def __getitem__(self, item: Any) -> Any:
        raise TypeError(f"a loader is no Dataset; give a DataLoader or Trainer {_AS_A_DATASET}")

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._engine)

    @property
    def classes(self) -> list[str]:
        """The class names, by label."""
        return self._samples.classes

    @property
    def batch_size(self) -> int:
        return self._feed.settings.batch_size

    @property
    def drop_last(self) -> bool:
        return self._feed.settings.drop_last

    @property
    def workers(self) -> int:
        return self._engine.settings.workers

    @property
    def epoch(self) -> int:
        """The first epoch that is not finished, at which a loop should start."""
        return self._position.epoch

    @property
    def indices(self) -> np.ndarray:
        """The manifest index of each of this rank's samples: as delivered if unshuffled, and else in stored order."""
        engine = self._engine
        if engine.settings.world_size == 1:
            return read_only(self._samples.indices)
        draws = self._current_share(engine).draws % engine.count
        own: np.ndarray = self._samples.indices[np.sort(draws) if engine.settings.shuffle else draws]
        return own

    @property
    def box_classes(self) -> list[str]:
        """The name of each of the field `box_labels`' numbers, if they have names."""
        return list(self._samples.box_classes)

    @property
    def shuffle_quality(self) -> float:
        """Of the current epoch, from 0 for no shuffle to 1 for a uniform one."""
        engine = self._engine
        return shuffle_quality_of(engine.ordering, engine.settings, self._current_share(engine).epoch)

    @property
    def fetched_bytes(self) -> int:
        """What this loader has downloaded, for an export at a URL."""
        return self._samples.fetched_bytes

    @property
    def dataset(self) -> PictureDataset:
        """The samples of all ranks, one by one, with this loader's recipe. `weights` and a sampler follow its order."""
        if self._dataset is None:
            self._dataset = PictureDataset(self._selection, fields=None, views=self._feed.views)
        return self._dataset

    def __getattr__(self, name: str) -> Any:
        if name == "batch_sampler":  # Accelerate's skip_first_batches asks for it.
            _refuse_accelerate()
        raise AttributeError(f"the loader has no attribute {name!r}")

    @property
    def sampler(self) -> Any:
        return Sampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order and the crops of the next iteration. Without it, each iteration takes the next epoch."""
        self._position = self._position.at_epoch(whole("epoch", epoch, 0))

    def set_size(self, size: int | tuple[int, int]) -> None:
        """From the next iteration on. Of several views, the first gets it, and the others change in proportion."""
        self._adopt(self._first_views, checked_size(size))

    def _adopt(self, given: Views, size: tuple[int, int] | None) -> None:
        views = given._replace(recipes=resized(given.recipes, size)) if size else given
        self._first_views, self._size = given, size
        if views != self._feed.views:
            self._feed, self._dataset = self._feed.with_views(views), None

    def explain(self) -> str:
        """What is read, in which order, and where each step runs."""
        feed, engine = self._feed, self._engine
        rank = f", for rank {engine.settings.rank} of {engine.settings.world_size}" * (engine.settings.world_size > 1)
        on_device = feed.delivery and feed.settings.recipes != feed.views.recipes
        return (
            f"Reads {self._selection.describe()}\n"
            f"Delivers {len(self):,} batches an epoch{rank}; their order is {self._order()['order']}\n"
            f"Made by the {feed.engine_name} engine with {self.workers} workers, {feed.layout}\n"
        ) + explain(feed.views.recipes, str(feed.delivery.device) if feed.delivery and on_device else None)

    def __repr__(self) -> str:
        return self.explain()

    def show(self, count: int = 16) -> Image.Image:
        """The first samples of the current epoch, as they are delivered, with their labels. It changes no state."""
        feed, engine = self._feed, self._engine
        feed.samples.check(engine.settings.rank, engine.settings.world_size)
        with closing(feed.deliver(engine, self._current_share(engine))) as batches:
            moving = feed.settings.moved
            items = (item for batch in batches for item in unbatched(batch, moving, feed.views.as_list))
            shown = list(islice(items, whole("count", count, 1)))
            return sheet(shown, feed.views, self.classes, moving, self.box_classes)

    def _order(self) -> dict[str, Any]:
        engine, weights = self._engine, self._feed.settings.weights
        return {
            "samples": f"{len(self._samples)} (checksum {zlib.crc32(self._samples.indices.data):08x})",
            "the dataset's checksum": self._samples.fingerprint,
            "order": engine.ordering.name(engine.settings),
            "weights": None if weights is None else f"given (checksum {zlib.crc32(weights.astype('f4').data):08x})",
            **{name: getattr(engine.settings, name) for name in ("seed", "drop_last", "pad", "repeats")},
        }

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that tell what has been delivered. One rank's serves all."""
        return self._position.state(self._order())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration goes on with the first batch that had not been delivered."""
        self._position, self._seeded = Position.of_state(state, self._order()), True

    def _spent(self, engine: OrderedEngine) -> set[int]:
        settings = engine.settings
        return self._spent_by(settings.rank, settings.world_size) if settings.shuffle else set()

    def _spent_by(self, rank: int, world_size: int) -> set[int]:
        return _SPENT[self._samples.fingerprint, rank, world_size]

    def _upcoming(self, engine: OrderedEngine) -> Cursor:
        # Looks differ by their batch, and once they have shown all, or where the order is fixed, by their crops.
        further = self._position.looks // (max(1, len(engine)) if engine.settings.shuffle else 1)
        return self._position.upcoming(() if self._seeded else self._spent(engine), further)

    def _current_share(self, engine: OrderedEngine) -> Share:
        cursor = self._position.under_way or self._upcoming(engine)
        return engine.ordering.share(engine.settings, cursor.drawn_as)

    def _in_step(self, engine: OrderedEngine, cursor: Cursor) -> OrderedEngine:
        """Where workers shape the order, all ranks run as many as the first did, so that one state tells of all."""
        settings, ordering, last = engine.settings, engine.ordering, cursor.progress[-1:]
        if settings.world_size == 1:
            return engine
        name = f"{self._name}/{settings.world_size}"
        if settings.shuffle and not cursor.asked and self._position.looks < len(engine):
            # One rank may have spent an epoch by itself, through another loader.
            cursor.drawn_as = first_told(f"{name}/drawn/{self._finished}/{cursor.epoch}", cursor.drawn_as)
        lanes = first_told(f"{name}/lanes", ordering.lanes(settings))
        if cursor.batches and last[0][:2] == (settings.world_size, settings.batch_size):
            lanes = last[0].lanes
        if ordering.lanes(settings) != lanes == ordering.lanes(replace(settings, workers=lanes)):
            return self._feed.engine(settings.rank, settings.world_size, lanes)
        return engine

    def _refuse_disagreement(self, engine: OrderedEngine, topic: str, ours: dict[str, Any], cure: str) -> None:
        if (settings := engine.settings).world_size > 1:
            theirs = first_told(f"{self._name}/{settings.world_size}/{topic}", ours)
            if told := differences(theirs, json.loads(json.dumps(ours)), "{} is {} on another rank, and {} here"):
                raise UserError(f"the ranks disagree on the order, and so would lose samples: {told}. {cure}")

    def _check_ranks(self, engine: OrderedEngine) -> None:
        settings = engine.settings
        order = self._order()
        order |= {"seed": settings.shuffle and settings.seed, "batch_size": self.drop_last and self.batch_size}
        cure = "Open the loader alike on all ranks, with one seed; each then gets other samples and crops by itself."
        self._refuse_disagreement(engine, "order", order, cure)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        # As a generator, this waits for the first batch to be asked for. Lightning calls set_epoch after iter().
        if get_worker_info():
            raise UserError(
                "this loader has workers of its own, and in a DataLoader's it would deliver each sample once per "
                f"worker; iterate over it directly, or give the DataLoader {_AS_A_DATASET}."
            )
        if self._world_size is None or self._feed.settings.sampled:
            _refuse_accelerate()
        if self._feed.reread:
            self._adopt(self._feed.reread(), self._size)
        self._feed.begin_epoch()
        engine = self._engine
        if self._samples.check(engine.settings.rank, engine.settings.world_size):
            self.close()
        cursor, position = self._upcoming(engine), self._position
        position.begin(cursor)
        try:
            if not cursor.finished:
                engine = self._in_step(engine, cursor)
                self._check_ranks(engine)
                with closing(self._pass(self._feed, engine, cursor, position.looks)) as items:
                    for item in items:
                        yield item
                        if cursor.is_look and self._world_size is None:
                            refuse_unknown_ranks()
                        position.move(cursor)
            cursor.finished = True
            position.move(cursor)
        finally:
            position.end(cursor)
            if not cursor.is_look:
                self._spent(engine).add(cursor.drawn_as)
        self._finished += 1
        if engine.settings.shuffle and not cursor.asked:
            cure = "One rank has iterated over the loader alone; call loader.set_epoch(epoch) before each epoch."
            self._refuse_disagreement(engine, f"epoch/{self._finished}", {"the epoch": cursor.drawn_as}, cure)

    def _pass(self, feed: Feed, engine: OrderedEngine, cursor: Cursor, looks: int) -> Items:
        """After looks, it starts with a batch that they have not shown, and then delivers all the others."""
        settings = engine.settings
        cursor.divide(Progress(settings.world_size, settings.batch_size, engine.ordering.lanes(settings), 0))
        share = engine.ordering.share(settings, cursor.drawn_as, progress=cursor.progress)
        left, shown = -(-len(share.draws) // settings.batch_size) - share.skip, None
        if settings.shuffle and left > 0 and looks % left:
            shown = share.skip + looks % left
            with closing(feed.deliver(engine, replace(share, skip=shown))) as items:
                first = next(items)
            yield first
        yield from self._counted(feed.deliver(engine, share), share, cursor, shown)

    @staticmethod
    def _counted(items: Items, share: Share, cursor: Cursor, shown: int | None = None) -> Items:
        with closing(items):
            for number, item in enumerate(items, share.skip):
                if number != shown:
                    cursor.reach(number + 1 + (number + 1 == shown), share.longest)
                    yield item

    def close(self) -> None:
        """Ends the workers and closes the files, as dropping the loader also does. It can be iterated again."""
        self._feed.close()


class Sampler:
    """For the code that looks for a DataLoader's sampler, such as Lightning and timm."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """This rank's samples in an epoch."""
        engine = self._loader._engine
        return engine.settings.share(engine.count)

    def __iter__(self) -> Iterator[int]:
        """This rank's places in `dataset`, in the order of the current epoch."""
        engine = self._loader._engine
        share = self._loader._current_share(engine)
        for places in engine.ordering.waiting(engine.settings, share):
            yield from (share.draws[places] % engine.count).tolist()
