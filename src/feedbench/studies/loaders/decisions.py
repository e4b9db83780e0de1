"""What the turns so far show: which setting is best, whether workers are capped, and who needs more turns.

No decision here rests on a difference that lies within the noise.
"""

from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import Any, TypeVar

from feedbench.measuring.intervals import Turns, is_slower, rate_of, ratio_of
from feedbench.studies.loaders.trial import LEAST_GAIN, Setting

K = TypeVar("K", bound=Hashable)
# With less of the cores left to it by other programs, a loader cannot show what more workers would gain.
QUIET_SHARE = 0.8
# More workers that surely gain less than this show a cap.
_CAPPED_GAIN = 1.15
# Of the width that is enough for a speed-up, what is enough to call a tie.
TIE_WIDTH = 0.75


def by_setting(rows: Iterable[Mapping[Any, Any]]) -> dict[Setting, list[Mapping[Any, Any]]]:
    """One candidate's good rows from one stage and one state of the page cache. The usual setting stays first."""
    found: dict[Setting, list[Mapping[Any, Any]]] = {}
    for row in rows:
        if row["status"] == "ok":
            found.setdefault((int(row["workers"]), int(row["batch_size"])), []).append(row)
    return found


def _quiet(rows: Turns, cores: int) -> bool:
    return fmean(row["free_cores"] for row in rows) >= QUIET_SHARE * cores


def worker_cap(turns: Mapping[Setting, Turns], cores: int) -> Setting | None:
    """The setting with the fewest workers beyond which more of them, on free cores, were shown to gain nothing."""
    size = next(iter(turns))[1]
    line = sorted(each for each in turns if each[1] == size and each[0] <= cores)
    for setting in line:
        more = [turns[each] for each in line if each[0] > max(setting[0], 1)]
        gains = [ratio_of(rows, turns[setting]) for rows in more if _quiet(rows, cores)]
        if more and len(gains) == len(more) and all(g.median < 1 + LEAST_GAIN and g.high < _CAPPED_GAIN for g in gains):
            return setting
    return None


def best_setting(turns: Mapping[Setting, Turns], cores: int) -> Setting:
    """The usual setting, unless another is shown to be faster, or fewer workers to be enough."""
    usual = next(iter(turns))
    ratios = {setting: ratio_of(rows, turns[usual]) for setting, rows in turns.items()}
    faster = {
        setting: ratio.median
        for setting, ratio in ratios.items()
        if ratio.low > 1 and ratio.median > 1 + LEAST_GAIN and (setting[0] >= usual[0] or _quiet(turns[usual], cores))
    }
    if faster:
        return next(setting for setting, gain in faster.items() if gain >= (1 - LEAST_GAIN) * max(faster.values()))
    return worker_cap(turns, cores) or usual


def open_settings(turns: Mapping[Setting, Turns], cores: int) -> list[Setting]:
    """Those that more turns could make the best, with the usual one to compare them to."""
    usual, capped, undecided = next(iter(turns)), worker_cap(turns, cores), []
    for setting, rows in turns.items():
        ratio = ratio_of(rows, turns[usual])
        may_be_faster = ratio.median > 1 + LEAST_GAIN and not ratio.low > 1
        may_be_enough = setting[0] < usual[0] and not capped and ratio.median > 1 / _CAPPED_GAIN
        if may_be_faster or may_be_enough:
            undecided.append(setting)
    return [usual, *undecided] if undecided else []


def widest_interval(turns: Mapping[K, Turns], baseline: K | None) -> float:
    """The largest half-width among the speed-ups, and the ratios to the fastest that do not yet tell them apart."""
    rates = {key: rate_of(rows) for key, rows in turns.items()}
    best = max(rates, key=lambda key: rates[key].median)
    to_best = [ratio_of(rows, turns[best]) for key, rows in turns.items() if key != best]
    widths = [ratio.half_width / TIE_WIDTH for ratio in to_best if not is_slower(ratio)]
    if baseline is not None and baseline in turns and len(turns) > 1:
        return max(widths + [ratio_of(rows, turns[baseline]).half_width for rows in turns.values()])
    return max([*widths, rates[best].half_width])
