"""Where a loader is in its epochs, and the state from which another can go on."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedbench.errors import UserError, one_line
from feedbench.loading.engines.order import Progress

_STATE_VERSION = 1


@dataclass
class Passage:
    """How far one pass through an epoch has come. It is the same on all ranks."""

    epoch: int
    progress: list[Progress] = field(default_factory=list)
    finished: bool = False

    def divide(self, way: Progress) -> None:
        """Goes on counting if the epoch is divided as before."""
        if not self.progress or self.progress[-1]._replace(batches=0) != way:
            self.progress = [*(each for each in self.progress if each.batches), way]

    def count_batch(self, longest: int) -> None:
        """`longest` is the most batches that any rank has."""
        last = self.progress[-1]
        self.progress[-1] = last._replace(batches=last.batches + 1)
        self.finished = last.batches + 1 >= longest


class Position:
    def __init__(self) -> None:
        self.passage = Passage(0)
        self._begun = False
        """An iteration has taken the passage, so the next needs another."""
        self._advance = True
        self._chosen = False
        """`set_epoch` was called after the state was loaded."""

    @property
    def epoch(self) -> int:
        """That of the next iteration."""
        moves_on = self._advance if self._begun else self.passage.finished and not self._chosen
        return self.passage.epoch + moves_on

    @property
    def current_epoch(self) -> int:
        """That of the iteration under way, or else of the next."""
        return self.passage.epoch if self._begun and not self.passage.finished else self.epoch

    def set_epoch(self, epoch: int) -> None:
        loaded = not self._begun and bool(self.passage.progress)
        if loaded and epoch < self.passage.epoch:
            message = f"set_epoch({epoch}) discards the state loaded for epoch {self.passage.epoch}"
            warnings.warn(f"{message}; start the loop at loader.epoch", stacklevel=3)
        if not loaded or epoch != self.passage.epoch:
            self.passage = Passage(epoch)
        self._begun, self._advance, self._chosen = False, False, True

    def begin(self) -> Passage:
        if self._begun or self.epoch != self.passage.epoch:
            self.passage = Passage(self.epoch)
        self._begun = True
        return self.passage

    def state(self, order: Mapping[str, Any]) -> dict[str, Any]:
        """`order` has all else that decides which samples those batches were."""
        return {
            "format_version": _STATE_VERSION,
            "epoch": self.passage.epoch,
            "progress": [each._asdict() for each in self.passage.progress],
            "finished": self.passage.finished,
            "order": dict(order),
        }

    def load(self, state: Mapping[str, Any], order: Mapping[str, Any]) -> None:
        try:
            if state["format_version"] > _STATE_VERSION:
                raise UserError("the loader's state was saved by a newer feedbench; upgrade.")
            passage = Passage(int(state["epoch"]), [Progress(**each) for each in state["progress"]], state["finished"])
            changed = [name for name in order if state["order"][name] != order[name]]
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"this is not the state_dict() of a feedbench loader ({one_line(error)}).") from None
        if changed and any(each.batches for each in passage.progress) and not passage.finished:
            told = "; ".join(f"{name} was {state['order'][name]}, and is {order[name]}" for name in changed)
            raise UserError(
                f"cannot resume within epoch {passage.epoch}: {told}. Open the loader as before, or leave its state "
                "out and start the epoch again."
            )
        self.passage, self._begun, self._chosen = passage, False, False
