"""The `torch` engine: DataLoader processes over any samples, by position or as a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedbench.loading.engines.dataloader import MapEngine, Parts, empty_images
from feedbench.loading.engines.moving import Mover
from feedbench.loading.engines.order import Share
from feedbench.loading.engines.protocol import OrderedEngine, Settings
from feedbench.loading.engines.rendering import Renderer, single_threaded_opencv
from feedbench.loading.engines.streaming import ShuffledStream
from feedbench.loading.samples.protocol import Samples


class Request(NamedTuple):
    epoch: int
    draws: np.ndarray
    ahead: np.ndarray | None = None
    """The draws that a stream reads first, in their stored order, and holds until a batch wants them."""
    first: bool = False
    """What an abandoned epoch left with this worker is dropped."""


class StoredBatches:
    """A dataset for `MapEngine`."""

    def __init__(self, samples: Samples, settings: Settings) -> None:
        self._renderer = Renderer(samples, settings.recipes, settings.seed, planar=settings.planar)
        self._mover = Mover(samples, settings.recipes, settings.moved, settings.narrow_masks)
        self._held: dict[int, np.ndarray] = {}

    def _streamed(self, request: Request, ahead: np.ndarray) -> list[np.ndarray]:
        samples = self._renderer.samples

        def read(draw: int) -> np.ndarray:
            return next(samples.read(np.array([draw % len(samples)]), mapped=False))

        if request.first:
            self._held.clear()
        self._held.update(zip(ahead.tolist(), samples.read(ahead % len(samples), mapped=False), strict=True))
        # Two iterations at once in the caller's own process drop each other's samples.
        return [self._held.pop(draw) if draw in self._held else read(draw) for draw in request.draws.tolist()]

    def __getitem__(self, asked: tuple[Any, ...] | None) -> Parts | None:
        if asked is None:
            return None
        request = Request(*asked)
        contents = None if request.ahead is None else self._streamed(request, request.ahead)
        return self.render(request.epoch, request.draws, contents)

    def render(self, epoch: int, draws: np.ndarray, contents: Iterable[np.ndarray] | None) -> Parts:
        single_threaded_opencv()
        renderer, samples = self._renderer, self._renderer.samples
        self._mover.fill(plan := self._mover.started(renderer.plan(draws, epoch), empty_images))
        first, *others = renderer.batch(plan, contents, lambda view, *form: empty_images(*form))
        numbers = samples.labels[plan.positions], samples.indices[plan.positions]
        return Parts(first, *numbers, (*others,), plan.rows, self._mover.collated(plan))

    def files(self) -> list[Path]:
        return self._renderer.samples.files()

    def close(self) -> None:
        self._held.clear()
        self._renderer.samples.close()


class StreamEngine(MapEngine):
    """Each worker reads its lane once from end to end, and passes over what was delivered before a resumption."""

    ordering: ShuffledStream

    def requests(self, share: Share) -> Iterator[tuple[np.ndarray, Any] | None]:
        lanes = self.ordering.lane_places(self.settings, len(share.draws))
        read_to, wanted, skip = [lane.start for lane in lanes], np.ones(len(share.draws), bool), share.skip
        for turn, places in enumerate(self.ordering.turns(self.settings, share.epoch, len(share.draws))):
            lane = turn % len(lanes)
            if places is not None and skip:
                wanted[places], skip = False, skip - 1
                if not skip:
                    yield from [None] * (lane + 1)
            elif places is not None:
                start, read_to[lane] = read_to[lane], max(read_to[lane], int(places.max()) + 1)
                ahead = share.draws[start : read_to[lane]][wanted[start : read_to[lane]]]
                yield places, Request(share.epoch, share.draws[places], ahead, start == lanes[lane].start)
            elif not skip:
                yield None


def make(samples: Samples, settings: Settings) -> OrderedEngine:
    if not samples.forkable and settings.start_method in (None, "fork"):
        settings = replace(settings, start_method="spawn")
    dataset = StoredBatches(samples, settings)
    if samples.streams and settings.shuffle:
        return StreamEngine(dataset, ShuffledStream(samples.block_edges()), settings)
    return MapEngine(dataset, len(samples), settings)
