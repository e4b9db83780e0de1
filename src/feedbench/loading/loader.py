"""What `open_loader` returns."""

import os
import warnings
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakSet

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.arguments import whole
from feedbench.loading.defaults import default_workers
from feedbench.loading.devices import Delivery
from feedbench.loading.engines.guarding import intact
from feedbench.loading.engines.order import Progress, Share, shuffle_quality_of
from feedbench.loading.engines.protocol import Batch, OrderedEngine, Settings
from feedbench.loading.export_dataset import ExportDataset
from feedbench.loading.fields import Fields
from feedbench.loading.position import Passage, Position
from feedbench.loading.ranks import in_process_group, settle_rank
from feedbench.loading.samples.protocol import Samples

_Items = Generator[tuple[Any, ...], None, None]


@dataclass(frozen=True)
class Job:
    engine: str
    settings: Settings
    workers: int | None
    rank: int | None
    world_size: int | None
    """These three replace those of `settings`. None is settled when it is needed, by the process group."""
    recommended: dict[str, Any]
    as_list: bool
    """A batch's images are a list with a tensor for each view."""
    make: Callable[[str, Samples, Settings, bool], OrderedEngine]


class Loader:
    """Yields `(images, labels)`, and with `fields` also a dict. Images are (batch, 3, height, width), channels last."""

    def __init__(self, samples: Samples, job: Job, fields: Fields | None, delivery: Delivery | None) -> None:
        self._samples, self._job, self._fields, self._delivery = samples, job, fields, delivery
        self._position = Position()
        self._running: WeakSet[_Items] = WeakSet()
        self._made: tuple[tuple[int, int, int], OrderedEngine] | None = None
        self.classes = samples.classes
        """The class names, by label."""
        self.batch_size, self.drop_last = job.settings.batch_size, job.settings.drop_last
        # Making an engine now refuses what it cannot do. Half of a rank may still be waiting for its process group.
        waits = (job.rank is None) != (job.world_size is None) and not in_process_group()
        self._engine_for(*((0, 1) if waits else settle_rank(job.rank, job.world_size)))

    def _engine_for(self, rank: int, world_size: int) -> OrderedEngine:
        job, key = self._job, (os.getpid(), rank, world_size)
        if self._made is None or self._made[0] != key:
            if self.drop_last and len(self._samples) < world_size * self.batch_size:
                raise UserError(
                    f"{self._samples.source}: drop_last leaves no batch, since {len(self._samples):,} samples do not "
                    f"fill {world_size} x {self.batch_size}; lower batch_size, or leave drop_last out."
                )
            workers = default_workers(job.recommended, world_size) if job.workers is None else job.workers
            settings = replace(job.settings, workers=workers, rank=rank, world_size=world_size)
            crops = bool(self._fields and "crop" in self._fields.names)
            self._made = key, job.make(job.engine, self._samples, settings, crops)
        return self._made[1]

    @property
    def _engine(self) -> OrderedEngine:
        return self._engine_for(*settle_rank(self._job.rank, self._job.world_size))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": None, "_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=WeakSet())

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._engine)

    @property
    def workers(self) -> int:
        return self._engine.settings.workers

    @property
    def epoch(self) -> int:
        """The epoch that the next iteration delivers or resumes."""
        return self._position.epoch

    @property
    def indices(self) -> np.ndarray:
        """The manifest index of each of this rank's samples: as delivered if unshuffled, and else in stored order."""
        engine = self._engine
        if engine.settings.world_size == 1:
            return self._samples.indices
        draws = engine.ordering.share(engine.settings, self._position.current_epoch).draws % engine.count
        own: np.ndarray = self._samples.indices[np.sort(draws) if engine.settings.shuffle else draws]
        return own

    @property
    def shuffle_quality(self) -> float:
        """Of the current epoch, from 0 for no shuffle to 1 for a uniform one."""
        return shuffle_quality_of(self._engine.ordering, self._engine.settings, self._position.current_epoch)

    @property
    def fetched_bytes(self) -> int:
        """What this loader has downloaded, for an export at a URL."""
        return self._samples.fetched_bytes

    @cached_property
    def dataset(self) -> ExportDataset:
        """The whole split, as `open_dataset` gives it. `weights` follow its order."""
        return ExportDataset(self._samples)

    @property
    def sampler(self) -> "Sampler":
        return Sampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order and the crops. Until this is first called, each iteration takes the next epoch."""
        self._position.set_epoch(whole("epoch", epoch, 0))

    def _order(self) -> dict[str, Any]:
        engine, weights = self._engine, self._job.settings.weights
        return {
            "samples": f"{len(self._samples)} (checksum {zlib.crc32(self._samples.indices.data):08x})",
            "order": engine.ordering.name(engine.settings),
            "weights": None if weights is None else f"given (checksum {zlib.crc32(weights.astype('f4').data):08x})",
            **{name: getattr(engine.settings, name) for name in ("seed", "drop_last", "pad")},
        }

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that tell what has been delivered. One rank's serves all."""
        return self._position.state(self._order())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration goes on with the first batch that had not been delivered."""
        self._position.load(state, self._order())

    def _items(self, engine: OrderedEngine, share: Share) -> _Items:
        """Views are tuples here, which `Delivery` looks into."""

        def item_of(batch: Batch) -> tuple[Any, ...]:
            images, labels, _, other_views, places, boxes = batch
            item = (images, *other_views) if self._job.as_list else images, labels
            if self._fields is None or places is None:
                return item
            own = boxes if boxes is None or self._job.as_list else boxes[:, 0]
            return *item, self._fields.of(share.draws[places] % engine.count, places >= share.real, own)

        return intact(engine, self._samples, share, item_of)

    def _as_delivered(self, item: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self._job.as_list:
            return item
        if self._fields and "crop" in item[2]:
            item[2]["crop"] = list(item[2]["crop"])
        return list(item[0]), *item[1:]

    def _start(self) -> tuple[OrderedEngine, Passage]:
        engine, job = self._engine, self._job
        settings = engine.settings
        if job.world_size is None and not in_process_group() and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            warnings.warn(
                "WORLD_SIZE is set, but there is no process group, so this rank gets the whole dataset; call "
                "init_process_group before iterating, or give rank and world_size",
                stacklevel=3,
            )
        if self._samples.check(settings.rank, settings.world_size):
            self.close()
        return engine, self._position.begin()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        # As a generator, this waits for the first batch to be asked for. Lightning calls set_epoch after iter().
        engine, passage = self._start()
        if passage.finished:
            return
        settings = engine.settings
        passage.divide(Progress(settings.world_size, self.batch_size, engine.ordering.lanes(settings), 0))
        while not passage.finished:
            share = engine.ordering.share(settings, passage.epoch, progress=passage.progress)
            with closing(self._items(engine, share)) as made:
                items = self._delivery(made) if self._delivery else made
                self._running |= {made, items}
                with closing(items):
                    for item in items:
                        passage.count_batch(share.longest)
                        yield self._as_delivered(item)
            # After a close() in mid-epoch, the loop starts the workers again.
            passage.finished |= made in self._running

    def close(self) -> None:
        """Ends the workers and closes the files, as dropping the loader also does. It can be iterated again."""
        for items in list(self._running):
            with suppress(ValueError):  # It is running in another thread.
                items.close()
        self._running.clear()
        if self._made:
            self._made[1].stop()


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
        """This rank's places in `dataset`, as the current epoch delivers them."""
        engine = self._loader._engine
        share = engine.ordering.share(engine.settings, self._loader._position.current_epoch)
        for places in engine.ordering.waiting(engine.settings, share):
            yield from (share.draws[places] % engine.count).tolist()
