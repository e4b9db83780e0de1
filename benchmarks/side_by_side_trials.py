"""What side_by_side.py runs in other processes. It imports no torch itself, whose pages they would share."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from goals import finished, tree_memory_bytes

from feedbench.measuring.hardware import usable_cores
from feedbench.measuring.intervals import is_slower, rate_of, ratio_of
from feedbench.measuring.turns import Player, Room, take_turns
from feedbench.studies.loaders import stages, timing
from feedbench.studies.loaders.measurement import Runner, engine_maker, engine_settings
from feedbench.studies.loaders.rivals import for_rounds, started
from feedbench.studies.loaders.settings import Rounds
from feedbench.studies.loaders.trial import Trial, Turn
from feedbench.workflow import efforts

SETTING, TIMEOUT_S = (usable_cores(), 64), 120
TURN = Turn(efforts.LOADER_SECONDS.standard, efforts.CONFIRM_PREFETCHES.standard)
# The slowed copy makes batches of this size, of which only 64 count.
SLOWED_SIZE = 74
TURNS_PER_LOOP = 5


def verdicts(trial: Trial, runs: int, limit_s: float) -> Iterator[tuple[bool, bool, int]]:
    """Whether the copies were called tied, whether the slowed one was called slower, and the rounds that it took."""
    whole = timing.endless
    timing.endless = lambda engine: (batch._replace(labels=batch.labels[: SETTING[1]]) for batch in whole(engine))
    candidates = [(trial, SETTING), (trial, SETTING), (trial, (SETTING[0], SLOWED_SIZE))]
    for seed in range(runs):
        rounds = Rounds(TURN, efforts.CONFIRM_ROUNDS.standard, efforts.CONFIRM_PRECISION.standard, limit_s, seed)
        ((rows, _),) = stages.confirm(candidates, ["warm"], rounds, TIMEOUT_S)
        count = len(rows) // 3
        *copies, slowed = (rows[at : at + count] for at in (0, count, 2 * count))
        second, best = copies if ratio_of(*copies).median < 1 else copies[::-1]
        yield not is_slower(ratio_of(second, best)), is_slower(ratio_of(slowed, best)), count


class PlainLoop:
    def __init__(self, trial: Trial) -> None:
        self._engine = engine_maker(trial)(engine_settings(trial, *SETTING))

    def run(self) -> Any:
        """The loop that a user would write: skip a few batches, then count."""
        batches = self._engine.epoch(0, 1000)
        list(islice(batches, 3 * self._engine.in_flight))
        start, samples = time.perf_counter(), 0
        while time.perf_counter() - start < TURNS_PER_LOOP * TURN.seconds:
            samples += sum(len(batch.labels) for batch in islice(batches, SETTING[0]))
        row = {"samples": samples, "seconds": time.perf_counter() - start}
        batches.close()
        yield
        return row


def over_plain_loops(trials: list[Trial], runs: int) -> Iterator[tuple[str, float]]:
    with started({trial.engine: (trial, SETTING, TURN) for trial in trials}, TIMEOUT_S) as rivals:
        loops, room = {trial.engine: Player(partial(PlainLoop, trial), TIMEOUT_S) for trial in trials}, Room()
        for player in (*loops.values(), *(rival.player for rival in rivals.values())):
            player.ready()
        turns: dict[tuple[str, int], Any] = {(name, -1): partial(loop.ask, "run") for name, loop in loops.items()}
        for name, rival in rivals.items():
            turns |= {(name, number): partial(rival.take_turn, "warm", room) for number in range(TURNS_PER_LOOP)}
        rows = take_turns(turns, for_rounds(runs))
        for loop in loops.values():
            loop.end()
    for name in rivals:
        own = [row for number in range(TURNS_PER_LOOP) for row in rows[name, number]]
        yield name, rate_of(own).median / rate_of(rows[name, -1]).median


def start_afresh(trial: Trial) -> Iterator[tuple[float, int]]:
    runner = Runner(trial, SETTING, TURN)
    rows = [finished(runner.warm_turn()) for _ in range(5)]
    yield rows[0]["first_batch_s"], tree_memory_bytes()


def start_forked(trial: Trial) -> Iterator[tuple[float, int]]:
    ((rows, _),) = stages.confirm([(trial, SETTING)], ["warm"], Rounds(TURN, 5, 0, 0, 0), TIMEOUT_S)
    yield rows[0]["first_batch_s"], rows[0]["peak_memory_bytes"]
