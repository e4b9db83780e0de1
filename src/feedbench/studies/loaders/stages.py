"""Screening, tuning and confirming. They run in a process that has imported torch, and fork each rival from it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from feedbench.importing import quick_imports
from feedbench.measuring.hardware import usable_cores
from feedbench.measuring.intervals import rate_of
from feedbench.studies.loaders.baselines import load_baseline, traits_of
from feedbench.studies.loaders.decisions import best_setting, by_setting, open_settings, widest_interval
from feedbench.studies.loaders.rivals import Rival, for_rounds, race, started
from feedbench.studies.loaders.settings import Rounds
from feedbench.studies.loaders.trial import SOURCE, USER, Row, Setting, Sweep, Trial

# More would take more memory while they wait, and lose more work to an interruption.
_SCREENED_AT_ONCE = 24
Measured = tuple[int, list[Row], Row]
"""A candidate's place among those given, its rows and its profile."""


def _time(rivals: Mapping[Any, Rival], sweep: Sweep, going_on: Any) -> None:
    cold = race(rivals, "cold", for_rounds(sweep.cold_rounds)) if "cold" in sweep.page_cache else {}
    # Warm rates stand in for those that cannot be evicted, and then the others need one to be compared with them.
    if "warm" in sweep.page_cache or any(rival.player.ready() and key not in cold for key, rival in rivals.items()):
        race(rivals, "warm", going_on)
    for rival in rivals.values():
        rival.rest()


def _warm_rate(rows: Sequence[Row]) -> float | None:
    warm = [row for row in rows if row.get("page_cache") == "warm"]
    return rate_of(warm).median if warm else None


def screen(
    candidates: Sequence[tuple[Trial, Sweep]], baseline: tuple[Trial, Sweep] | None, timeout_s: float
) -> Iterator[Measured]:
    """The baseline takes turns in every group, so that rates from different times can be brought to one level."""
    for start in range(0, len(candidates), _SCREENED_AT_ONCE):
        group = dict(list(enumerate(candidates))[start : start + _SCREENED_AT_ONCE])
        anchor = next((key for key, each in group.items() if each == baseline), -1)
        timed = {**group, anchor: baseline} if baseline else group
        # Those that import for long do so while the others are verified.
        order = sorted(timed, key=lambda key: traits_of(timed[key][0].engine).compiled)
        wanted = {key: (timed[key][0], timed[key][1].settings[0], timed[key][1].turn) for key in order}
        with started(wanted, timeout_s) as rivals:
            for key in order:
                if key in group:
                    rivals[key].verify()
            sweep = candidates[start][1]
            _time(rivals, sweep, for_rounds(sweep.rounds))
            # The share of the user's own augmentation decides which engines become finalists.
            profiles = {key: rivals[key].player.ask("profile") for key in group if group[key][0].engine == USER}
        beside = {"baseline_samples_per_s": _warm_rate(rivals[anchor].rows()) if baseline else None}
        for key in group:
            yield key, [row | beside for row in rivals[key].rows()], profiles.get(key) or {}


def _undecided(sweep: Sweep, turns: dict[Setting, list[Row]]) -> list[Setting]:
    done = min(map(len, turns.values()))
    if done < sweep.rounds:
        return list(turns)
    return open_settings(turns, usable_cores()) if done < sweep.most_rounds else []


def _tune(trial: Trial, sweep: Sweep, timeout_s: float) -> tuple[list[Row], Row]:
    with started({setting: (trial, setting, sweep.turn) for setting in sweep.settings}, timeout_s) as rivals:
        first = rivals[sweep.settings[0]]
        if sweep.verify:
            first.verify()
            if not first.player.ready():
                return first.rows(), {}
        for rival in rivals.values():
            rival.facts = first.facts
        _time(rivals, sweep, partial(_undecided, sweep))
        rows = [row for rival in rivals.values() for row in rival.rows()]
        cache = "warm" if any(row.get("page_cache") == "warm" for row in rows) else "cold"
        alive = [row for rival in rivals.values() if rival.player.ready() for row in rival.rows()]
        turns = by_setting(row for row in alive if row["page_cache"] == cache)
        wanted = turns and (sweep.verify or trial.engine != USER)  # Screening has profiled the user's own loader.
        profile = rivals[best_setting(turns, usable_cores())].player.ask("profile") if wanted else None
    return rows, profile or {}


def tune(candidates: Sequence[tuple[Trial, Sweep]], timeout_s: float) -> Iterator[Measured]:
    """One candidate after the other, each with its settings taking turns."""
    for place, (trial, sweep) in sorted(enumerate(candidates), key=lambda each: each[1][0].store == SOURCE):
        # It comes last, so its libraries count toward no other's memory. Compilers start threads, which a fork loses.
        if trial.store == SOURCE and trial.engine != USER and not traits_of(trial.engine).compiled:
            with quick_imports():
                load_baseline(trial.engine)
        yield place, *_tune(trial, sweep, timeout_s)


def confirm(
    finalists: Sequence[tuple[Trial, Setting]], page_cache: Sequence[str], rounds: Rounds, timeout_s: float
) -> Iterator[tuple[list[Row], float]]:
    """Yields the rows, and the widest interval that the time limit left, or 0.

    All are timed in each of the states, since a cold rate is never divided by a warm one.
    """
    baseline, widest = next((key for key, each in enumerate(finalists) if each[0].store == SOURCE), None), [0.0]

    def going_on(deadline_s: float, turns: dict[int, list[Row]]) -> list[int]:
        if min(map(len, turns.values())) < rounds.least:
            return list(turns)
        if not rounds.limit_s or (width := widest_interval(turns, baseline)) <= rounds.precision:
            return []
        if time.monotonic() < deadline_s:
            return list(turns)
        widest.append(width)
        return []

    with started({key: (*each, rounds.turn) for key, each in enumerate(finalists)}, timeout_s) as rivals:
        timed: dict[int, list[Row]] = {}
        for cache in ("cold", "warm"):
            left_out = [key for key, rival in rivals.items() if rival.player.ready() and key not in timed]
            if cache in page_cache or (cache == "warm" and left_out):
                timed = race(rivals, cache, partial(going_on, time.monotonic() + rounds.limit_s), rounds.seed)
        for rival in rivals.values():
            rival.rest()
    yield [row for rival in rivals.values() for row in rival.rows()], max(widest)
