"""Where a loader is in its epochs, and the state from which another can go on.

An iteration that is dropped after its first batch, as by `next(iter(loader))`, is a look. It moves nothing.
"""

import warnings
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

from feedbench.errors import UserError, one_line
from feedbench.loading.engines.order import Progress

_STATE_VERSION = 2


@dataclass(eq=False)
class Cursor:
    """How far one iteration has come. It is the same on all ranks."""

    epoch: int
    drawn_as: int
    """The epoch whose order and crops it has. That is a later one where its own would be a repetition."""
    asked: bool = False
    """`set_epoch` or a loaded state names it, so no other may take its place."""
    progress: tuple[Progress, ...] = ()
    finished: bool = False
    is_look: bool = True
    """No second batch has been asked for yet."""
    sampled: dict[str, Any] | None = None
    """How a sampler can be made to give this epoch's order again."""

    @property
    def batches(self) -> int:
        return self.progress[-1].batches if self.progress else 0

    def divide(self, way: Progress) -> None:
        """Goes on counting if the epoch is divided as before."""
        if not self.progress or self.progress[-1]._replace(batches=0) != way:
            self.progress = (*(each for each in self.progress if each.batches), way)

    def reach(self, batches: int, longest: int) -> None:
        """`longest` is the most batches that any rank has."""
        self.progress = (*self.progress[:-1], self.progress[-1]._replace(batches=batches))
        self.finished = batches >= longest


class Position:
    """`set_epoch` and `load_state_dict` make a new one, so an iteration that began earlier cannot move it."""

    def __init__(self, start: Cursor | None = None, exact: bool = False) -> None:
        """With `exact`, even looks do not change with which batch `start` begins."""
        self._start, self._exact = start or Cursor(0, 0), exact
        self._last: Cursor | None = None
        """The iteration, other than a look, that moved last."""
        self._running: list[Cursor] = []
        self.looks = 0
        """Since the last batch of any other iteration."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": []}

    @property
    def epoch(self) -> int:
        """The first that is not finished."""
        cursor = next((each for each in reversed(self._running) if not each.is_look), self._last or self._start)
        return cursor.epoch + (cursor.finished and not (cursor is self._start and cursor.asked))

    @property
    def cursor(self) -> Cursor:
        """What a state tells: the iteration under way, or else the last."""
        moving = [each for each in self._running if not each.is_look] or self._running
        return moving[-1] if moving else self._last or self._start

    @property
    def under_way(self) -> Cursor | None:
        return self.cursor if self._running and not self.cursor.finished else None

    def upcoming(self, spent: Container[int], further: int) -> Cursor:
        """Unless it was asked for, it is drawn as an epoch that is not `spent`, and skips so many `further` ones."""
        start = self._start
        if self._last is None and start.asked:
            return replace(start)
        earlier = [*self._running, *filter(None, [self._last or (start if start.finished else None)])]
        epoch = max((each.epoch + 1 for each in earlier), default=start.epoch)
        least = max((each.drawn_as + 1 for each in earlier), default=start.drawn_as)
        return Cursor(epoch, next(islice((each for each in count(least) if each not in spent), further, None)))

    def begin(self, cursor: Cursor) -> None:
        self._running.append(cursor)

    def move(self, cursor: Cursor) -> None:
        """It has asked for a batch after its first."""
        cursor.is_look, self._last, self.looks = False, cursor, 0
        self._running = [*(each for each in self._running if each is not cursor and not each.is_look), cursor]

    def end(self, cursor: Cursor) -> None:
        self.looks += cursor.is_look and cursor in self._running and not (self._exact and cursor.asked)
        done = cursor.finished and not cursor.is_look
        self._running = [each for each in self._running if each is not cursor and not done]

    def at_epoch(self, epoch: int) -> "Position":
        """A loaded state holds until its epoch has been delivered."""
        start, last = self._start, self._last
        if start.progress and not (last and (last.finished or last.epoch != start.epoch)):
            if epoch == start.epoch:
                return Position(replace(start, asked=True), exact=True)
            if epoch < start.epoch:
                message = f"set_epoch({epoch}) discards the state loaded for epoch {start.epoch}"
                warnings.warn(f"{message}; start the loop at loader.epoch", stacklevel=3)
        return Position(Cursor(epoch, epoch, asked=True), exact=True)

    def state(self, order: Mapping[str, Any]) -> dict[str, Any]:
        """`order` has all else that decides which samples those batches were."""
        cursor = self.cursor
        return {
            "format_version": _STATE_VERSION,
            "epoch": cursor.epoch,
            "drawn_as": cursor.drawn_as,
            "progress": [each._asdict() for each in cursor.progress],
            "finished": cursor.finished,
            "order": dict(order),
            **({"sampled": cursor.sampled} if cursor.sampled else {}),
        }

    @classmethod
    def of_state(cls, state: Mapping[str, Any], order: Mapping[str, Any]) -> "Position":
        try:
            if state["format_version"] > _STATE_VERSION:
                raise UserError("the loader's state was saved by a newer feedbench; upgrade.")
            epoch, finished = int(state["epoch"]), bool(state["finished"])
            progress = tuple(Progress(**each) for each in state["progress"])
            cursor = Cursor(epoch, int(state.get("drawn_as", epoch)), not finished, progress, finished)
            cursor.sampled = state.get("sampled")
            told = differences(state["order"], order)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"this is not the state_dict() of a feedbench loader ({one_line(error)}).") from None
        if told and any(each.batches for each in progress) and not finished:
            raise UserError(
                f"cannot resume within epoch {epoch}: {told}. Open the loader as before, or leave its state out and "
                "start the epoch again."
            )
        return cls(cursor)


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], form: str = "{} was {}, and is {}") -> str:
    """In words. A state of version 1 lacks some of the keys."""
    changed = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
    return "; ".join(form.format(name, theirs[name], ours[name]) for name in changed)
