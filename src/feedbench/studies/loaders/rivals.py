"""A candidate at one setting, seen from the process that gives out the turns."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeVar

from feedbench.loading.engines.choice import load_engine
from feedbench.loading.stores import STORES, load_store
from feedbench.measuring.turns import Player, Room, take_turns
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.measurement import Runner
from feedbench.studies.loaders.trial import SOURCE, Row, Setting, Trial, Turn

K = TypeVar("K", bound=Hashable)


class Rival:
    def __init__(self, trial: Trial, setting: Setting, turn: Turn, timeout_s: float) -> None:
        self.trial, self.setting = trial, setting
        self.player = Player(partial(Runner, trial, setting, turn), timeout_s)
        self.facts: Row = {}
        """The columns that all its rows share."""
        self._rows: list[Row] = []
        self._stays: bool | None = None
        self._memory_bytes = 0

    def verify(self) -> None:
        self.facts |= self.player.ask("verify") or {}

    def take_turn(self, cache: str, room: Room) -> Row | None:
        row: Row | None = self.player.ask(f"{cache}_turn")
        if row is None:
            return None
        self._rows.append(row | {"page_cache": cache, "repeat": sum(r["page_cache"] == cache for r in self._rows)})
        if "file_bytes" in row:
            if self._stays is None:
                self._read_memory()
                self._stays = room.admits(self._memory_bytes + row["file_bytes"])
            if not self._stays:
                # It starts its workers again for each turn.
                self.player.ask("release")
        return self._rows[-1]

    def _read_memory(self) -> None:
        self._memory_bytes = max(self._memory_bytes, self.player.memory_bytes())

    def rest(self) -> None:
        """Reads the memory while all buffers are in use, and lets go of it and of the files."""
        if self._rows and self._stays is None:
            self.player.ask("start")
        if self._rows and self._stays is not False:
            self._read_memory()
            self.player.ask("release")
        self._stays = False

    def rows(self) -> list[Row]:
        """Its turns, and a row for its failure."""
        shared = {**self.trial.names, "workers": self.setting[0], "batch_size": self.setting[1], **self.facts}
        rows = [row | shared | {"peak_memory_bytes": self._memory_bytes, "status": "ok"} for row in self._rows]
        return rows + [shared | {"status": self.player.status}] * (self.player.status != "ok")


def _import_the_usual(trial: Trial) -> None:
    """What most rivals need is imported once. Any other library counts toward the memory of its own rival alone."""
    if trial.store != SOURCE and traits_of(trial.engine).renders:
        load_engine(trial.engine)
        if trial.store in STORES and "h5py" in STORES[trial.store].libraries:
            load_store(trial.store)


@contextmanager
def started(candidates: Mapping[K, tuple[Trial, Setting, Turn]], timeout_s: float) -> Iterator[dict[K, Rival]]:
    """They import their libraries at the same time. All have ended when the block has."""
    for trial, *_ in candidates.values():
        # A broken library fails again in its rival, and becomes that one's status.
        with suppress(Exception):
            _import_the_usual(trial)
    with ExitStack() as stack:
        rivals = {}
        for key, candidate in candidates.items():
            rivals[key] = Rival(*candidate, timeout_s)
            stack.enter_context(rivals[key].player)
        yield rivals


def race(
    rivals: Mapping[K, Rival], cache: str, going_on: Callable[[dict[K, list[Row]]], Collection[K]], seed: int = 0
) -> dict[K, list[Row]]:
    """Rounds of turns in one state of the page cache. Cold ones come first, since a mapped file cannot be evicted."""
    ready, room = {key: rival for key, rival in rivals.items() if rival.player.ready()}, Room()
    turns = {key: partial(rival.take_turn, cache, room) for key, rival in ready.items()}
    return {key: rows for key, rows in take_turns(turns, going_on, seed).items() if rows}


def for_rounds(count: int) -> Callable[[dict[K, list[Row]]], list[K]]:
    return lambda turns: [key for key, rows in turns.items() if len(rows) < count]
