"""Lets the files and their patterns take turns, so that a slow moment does not fall on one of them."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from feedbench.measuring import page_cache
from feedbench.measuring.intervals import Turns, is_slower, rate_of, ratio_of
from feedbench.measuring.turns import Player, Room, Row, take_turns
from feedbench.studies.layouts.choices import GOALS
from feedbench.studies.layouts.passes import KEPT_BYTES, Reader, Trial, as_turns

# A pattern that takes longer than this to open, and over twice the time limit, is not repeated.
SLOW_OPENING_S = 1
_PRECISION = 0.05
_PROCESS_BYTES = 1e8
Key = tuple[int, str]
"""A file's place among those given, and a pattern."""


@dataclass(frozen=True)
class Repeats:
    least: int
    most: int
    seconds: float


def shown_slower(turns: Turns, peers: Turns) -> bool:
    """A few repeats give wide intervals, but under half the rate in every one of them does not come from noise."""
    ratios = (ratio_of([own], [peer]).median for own, peer in zip(turns, peers, strict=False))
    return is_slower(ratio_of(turns, peers)) or max(ratios) < 0.5


def _undecided(rates: Mapping[Key, Turns]) -> Iterator[Key]:
    """The fastest, and the other files that are neither shown to be slower nor closely known."""
    best = max(rates, key=lambda key: rate_of(rates[key]).median)
    for key, own in rates.items():
        vague = ratio_of(own, rates[best]).half_width > _PRECISION
        if key[0] != best[0] and vague and not shown_slower(own, rates[best]):
            yield from (best, key)


def going_on(repeats: Repeats, turns: Mapping[Key, Sequence[Row]]) -> set[Key]:
    slow_s = max(SLOW_OPENING_S, 2 * repeats.seconds)
    good = {key: rows for key, rows in turns.items() if rows[-1]["status"] == "ok" and rows[-1]["open_s"] <= slow_s}
    done = max(map(len, turns.values()))
    if done < repeats.least:
        return set(good)
    rates = {key: as_turns(rows) for key, rows in good.items()}
    goals = ({key: own for key, own in rates.items() if key[1] in patterns} for patterns in GOALS.values())
    return {key for goal in goals if goal and done < repeats.most for key in _undecided(goal)}


def _groups(trials: Sequence[Trial]) -> Iterator[list[int]]:
    """As many files as can stay in the page cache together, beside what their readers keep."""
    group, room = list[int](), Room()
    for place, trial in enumerate(trials):
        contents = trial.contents
        held = _PROCESS_BYTES + trial.path.stat().st_size + min(KEPT_BYTES, contents.count * contents.sample_bytes)
        if not room.admits(held) and group:
            yield group
            group, room = [], Room()
            room.admits(held)
        group.append(place)
    yield group


def read_in_turns(
    trials: Sequence[Trial], states: Sequence[Sequence[str]], repeats: Repeats
) -> Iterator[tuple[int, list[Row], str]]:
    """Yields each file's place, its rows and the status of its process. `states` are each file's of the page cache."""
    for group in _groups(trials):
        rows, label = {place: list[Row]() for place in group}, uuid.uuid4().hex[:8]
        with ExitStack() as stack:
            players = {
                place: stack.enter_context(Player(partial(Reader, trials[place]), _timeout_s(trials[place])))
                for place in group
            }
            ready = [place for place in group if players[place].ready()]
            for cache in ("warm", "cold"):
                taking_part = [place for place in ready if cache in states[place]]
                if cache == "warm":
                    page_cache.read_through({trials[place].path for place in taking_part})
                turns = {
                    (place, pattern): partial(players[place].ask, "turn", pattern, cache)
                    for place in taking_part
                    for pattern in trials[place].patterns
                }
                for (place, pattern), own in take_turns(turns, partial(going_on, repeats), trials[0].seed).items():
                    shared = {"pattern": pattern, "page_cache": cache, "side_by_side": label}
                    rows[place] += [shared | {"repeat": number} | row for number, row in enumerate(own)]
        yield from ((place, rows[place], players[place].status) for place in group)


def _timeout_s(trial: Trial) -> float:
    return 120 + 10 * trial.seconds + trial.path.stat().st_size / 2e7 + trial.contents.count / 1000
