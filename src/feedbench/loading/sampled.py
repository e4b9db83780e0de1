"""A loader whose order comes from one of torch's samplers."""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError
from feedbench.loading.engines.order import Progress, Share
from feedbench.loading.engines.protocol import OrderedEngine
from feedbench.loading.feed import Feed, Items
from feedbench.loading.loader import Loader
from feedbench.loading.position import Cursor, Position
from feedbench.loading.ranks import launched_rank
from feedbench.loading.selection import Selection


def share_of(batches: Sequence[Any], count: int, epoch: int, places: np.ndarray | None = None) -> Share:
    """A sample that comes again, on any rank, gets other draws. `places` has the position of each item of a Dataset."""
    places = np.arange(count) if places is None else places
    edges = np.cumsum([0, *map(len, batches)])
    try:
        positions = np.concatenate([np.arange(0), *batches], dtype=np.int64, casting="same_kind")
    except (TypeError, ValueError):
        raise UserError(f"the sampler must give whole numbers, and it gives {batches[0]!r:.60}.") from None
    for wrong in positions[(positions < -len(places)) | (positions >= len(places))][:1]:
        raise UserError(f"the sampler gives {wrong}, and the dataset has {len(places):,} samples, counted from 0.")
    if not np.diff(edges).all():
        raise UserError("the batch sampler gives an empty batch.")
    positions, (rank, world_size) = places[positions], launched_rank()
    order = np.argsort(positions, kind="stable")
    repeats = np.empty_like(positions)
    repeats[order] = np.arange(len(order)) - positions[order].searchsorted(positions[order])
    return Share(epoch, positions + count * (repeats * world_size + rank), len(positions), 0, len(batches), edges=edges)


def _layers(sampler: Any) -> Iterable[Any]:
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


class SampledLoader(Loader):
    def __init__(self, feed: Feed, selection: Selection, batch_sampler: Any, seeded: bool, name: str) -> None:
        self._batch_sampler, self._replayed = batch_sampler, list[Any]()
        self._numbered = [each for each in _layers(batch_sampler) if hasattr(each, "set_epoch")]
        own = (getattr(each, "generator", None) for each in _layers(batch_sampler))
        self._generators = [each for each in own if isinstance(each, torch.Generator)]
        self._told = [0] * len(self._numbered)
        """The epoch that each had when it was last seen. Another was set by the user, on the sampler itself."""
        super().__init__(feed, selection, 0, 1, seeded, name)

    def _engine_for(self, rank: int, world_size: int) -> OrderedEngine:
        # Its cores are divided among the ranks, though its samples are not.
        return self._feed.engine(0, 1, self._feed.workers_among(launched_rank()[1]))

    def __len__(self) -> int:
        return len(self._batch_sampler)

    @property
    def sampler(self) -> Any:
        return getattr(self._batch_sampler, "sampler", self._batch_sampler)

    @property
    def batch_sampler(self) -> Any:
        return self._batch_sampler

    @property
    def indices(self) -> np.ndarray:
        """The manifest index of each sample, as the current epoch delivers them."""
        engine = self._engine
        return self._samples.indices[self._current_share(engine).draws % engine.count]

    def _order(self) -> dict[str, Any]:
        kinds = " of ".join(type(each).__name__ for each in _layers(self._batch_sampler))
        return super()._order() | {"order": f"{kinds}, with {len(self)} batches on each of {launched_rank()[1]} ranks"}

    def _spent(self, engine: OrderedEngine) -> set[int]:
        return self._spent_by(*launched_rank())

    def _epochs(self) -> list[int]:
        return [getattr(each, "epoch", 0) for each in self._numbered]

    def _upcoming(self, engine: OrderedEngine) -> Cursor:
        for epoch in {now for now, told in zip(self._epochs(), self._told, strict=True) if now != told}:
            self.set_epoch(epoch)
        return super()._upcoming(engine)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._tell(epoch, asked=True)

    def _tell(self, epoch: int, asked: bool) -> None:
        for each in self._numbered:
            if asked or hasattr(each, "epoch"):  # Else it might undo a call of the user's.
                each.set_epoch(epoch)
        self._told = self._epochs()

    def _random_states(self) -> list[torch.Tensor]:
        return [each.get_state() for each in (torch.default_generator, *self._generators)]

    def _set_random_states(self, states: Sequence[torch.Tensor | None]) -> None:
        for generator, state in zip((torch.default_generator, *self._generators), states, strict=True):
            if state is not None:
                generator.set_state(state)

    def _drawn(self, cursor: Cursor) -> list[Any]:
        """The batches of an epoch. The cursor is told how to draw them again."""
        self._tell(cursor.epoch, cursor.asked)
        before = self._random_states()
        batches = [np.asarray(batch) for batch in self._batch_sampler]
        cursor.sampled = {
            "rank": launched_rank()[0],
            "checksum": zlib.crc32(b"".join(batch.tobytes() for batch in batches)),
            "generators": [
                None if torch.equal(state, after) else base64.b64encode(state.numpy().tobytes()).decode()
                for state, after in zip(before, self._random_states(), strict=True)
            ],
        }
        return batches

    def _current_share(self, engine: OrderedEngine) -> Share:
        if self._position.under_way:
            return self._share
        cursor, before = self._upcoming(engine), self._random_states()
        batches = self._replayed if cursor.batches else self._drawn(cursor)
        self._set_random_states(before)
        return share_of(batches, engine.count, cursor.drawn_as)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The sampler's generators are set back to where they stood, and the epoch is drawn again."""
        cursor = Position.of_state(state, self._order()).cursor
        if saved := cursor.sampled:
            own, within = saved["rank"] == launched_rank()[0], bool(cursor.batches) and not cursor.finished
            if within and not own and any(saved["generators"]):
                raise UserError(
                    "cannot resume within an epoch from another rank's state, since the sampler draws from torch's "
                    "generators. Save and load a state on each rank, or use weights= in place of the sampler."
                )
            training = torch.get_rng_state()
            if own and len(saved["generators"]) == 1 + len(self._generators):
                texts = (bytearray(base64.b64decode(each or "")) for each in saved["generators"])
                self._set_random_states([torch.frombuffer(each, dtype=torch.uint8) if each else None for each in texts])
            batches = self._drawn(again := replace(cursor, asked=True))
            torch.set_rng_state(training)
            if within and own and again.sampled != saved:
                raise UserError(
                    f"cannot resume within epoch {cursor.epoch}, since the sampler gives another order than it did. "
                    "Seed it by the epoch, as DistributedSampler is, or leave the state out and start the epoch again."
                )
            self._replayed = batches
        super().load_state_dict(state)

    def _pass(self, feed: Feed, engine: OrderedEngine, cursor: Cursor, looks: int) -> Items:
        batches = self._replayed if cursor.batches else self._drawn(cursor)
        cursor.divide(Progress(1, self.batch_size, 1, 0))
        self._share = share = replace(share_of(batches, engine.count, cursor.drawn_as), skip=cursor.batches)
        return self._counted(feed.deliver(engine, share), share, cursor)
