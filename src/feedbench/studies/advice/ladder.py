"""The ladder of options, from the least loss to the most speed, and the choice of a rung."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from feedbench.loading.encoding_names import parse_encoding
from feedbench.studies.advice.capacity import TARGET_UTILISATION, RankingRow, TrainingJob
from feedbench.studies.advice.settings import Goal
from feedbench.studies.loaders.ranking import is_tied, simplest, within_limits
from feedbench.studies.loaders.settings import Limits
from feedbench.studies.loaders.trial import CANDIDATE, IN_PLACE, LARGER_FROM, SOURCE

TITLES = {
    "tune": "Tune what you have",
    IN_PLACE: "Read in place",
    "every_pixel": "Keep every pixel",
    "larger": "A larger copy",
    "smaller": "A smaller copy",
    "fastest": "The fastest",
}
FED_FROM = 0.97
"""A watched job with this utilisation waits for data no more than the clock can tell."""
_SAME_UTILISATION = 0.01
# Noisy rounds tie candidates that are far apart, and size or simplicity is not worth that risk.
_CLOSE_SHARE = 0.85
# The forecast is no surer than this, so a smaller gain is not worth a pixel.
_AS_GOOD_SHARE = 0.95


@dataclass(frozen=True)
class Rung:
    name: str
    candidate: RankingRow
    within_limits: bool = True


def names_of(candidate: RankingRow) -> tuple[str, ...]:
    return tuple(candidate[name] for name in CANDIDATE)


def pick(candidates: pd.DataFrame, rows: pd.DataFrame) -> RankingRow | None:
    """The smallest and simplest of the confirmed candidates that are tied with the fastest."""
    confirmed = candidates[(candidates["stage"] == "confirm") & (candidates["store"] != SOURCE)]
    ranked = confirmed.to_dict("records")
    least = _CLOSE_SHARE * confirmed["samples_per_s"].max()
    tied = [each is ranked[0] or (each["samples_per_s"] >= least and is_tied(rows, each, ranked[0])) for each in ranked]
    # Noise makes ties, and must not cost a gain that another candidate has shown.
    gaining = confirmed[tied & (confirmed["speedup_low"] > 1).to_numpy()] if ranked else confirmed
    return simplest(gaining if len(gaining) else confirmed[tied]).to_dict() if ranked else None


def _where(candidates: pd.DataFrame, test: Callable[[RankingRow], bool]) -> pd.DataFrame:
    return candidates.loc[[test(each) for each in candidates.to_dict("records")]]


def _kept(candidate: RankingRow) -> tuple[float, float]:
    """The short side and the JPEG quality. The more of them, the less is lost."""
    encoding = parse_encoding(candidate["encoding"])
    side = math.inf if encoding.keeps_pixels else min(encoding.stored_size(40_000, 30_000))
    return side, encoding.quality or math.inf


def without_in_place(ranking: pd.DataFrame) -> pd.DataFrame:
    """An export is always a copy that stands alone."""
    return ranking[ranking["store"] != IN_PLACE]


class Ladder:
    def __init__(
        self, ranking: pd.DataFrame, rows: pd.DataFrame, job: TrainingJob, limits: Limits, size: int, goal: Goal
    ) -> None:
        self.job, self.goal, self._rows, self.limits = job, goal, rows, limits
        self.baseline: RankingRow | None = next(iter(ranking[ranking["store"] == SOURCE].to_dict("records")), None)
        confirmed = ranking[(ranking["stage"] == "confirm") & (ranking["store"] != SOURCE)]
        self.fastest = self._fastest(self._allowed(confirmed))
        rungs = [Rung("tune", self.baseline)] if self.baseline else []
        sides = {"every_pixel": math.inf, "larger": LARGER_FROM * size, "smaller": 0}
        kinds = [
            IN_PLACE if each["store"] == IN_PLACE else next(name for name in sides if _kept(each)[0] >= sides[name])
            for each in confirmed.to_dict("records")
        ]
        for name in (IN_PLACE, *sides):
            rungs += self._rung(name, confirmed.loc[[kind == name for kind in kinds]])
        if self.fastest and names_of(self.fastest) not in [names_of(rung.candidate) for rung in rungs]:
            rungs.append(Rung("fastest", self.fastest))
        self.rungs = sorted(rungs, key=lambda rung: -_kept(rung.candidate)[0])

    def _allowed(self, candidates: pd.DataFrame) -> pd.DataFrame:
        return within_limits(candidates, self.limits.disk_budget, self.limits.min_psnr)

    def _no_worse(self, candidate: RankingRow) -> bool:
        """A loader that is faster alone can be slower beside a training loop, or on more cores."""
        least = self.job.utilisation(self.baseline) - _SAME_UTILISATION if self.baseline else 0.0
        return self.job.utilisation(candidate) >= least

    def gains(self, candidate: RankingRow) -> bool:
        return not self.baseline or (candidate["speedup_low"] > 1 and self._no_worse(candidate))

    def _fastest(self, candidates: pd.DataFrame) -> RankingRow | None:
        if self.goal == "feed":
            return self._best(candidates)
        return pick(_where(candidates, self._no_worse), self._rows) or pick(candidates, self._rows)

    def _best(self, candidates: pd.DataFrame) -> RankingRow | None:
        """The fastest of those that feed the job or, if none does, of those that come closest."""
        if len(gaining := _where(candidates, self.gains)):
            candidates = gaining
        most = max(map(self.job.headroom, candidates.to_dict("records")), default=0)
        closest = _where(candidates, lambda each: self.job.headroom(each) >= _AS_GOOD_SHARE * most)
        return pick(_where(candidates, self.job.feeds), self._rows) or pick(closest, self._rows)

    def _rung(self, name: str, candidates: pd.DataFrame) -> list[Rung]:
        """Its least lossy form that would do, or else its best. One beyond the limits is shown if there is no other."""
        allowed = self._allowed(candidates)
        pool = allowed if len(allowed) else candidates
        if name in ("larger", "smaller") and (fastest := self.fastest):
            # What the fastest rung offers anyway would hide a form that takes far less disk.
            others = _where(pool, lambda each: _kept(each) != _kept(fastest))
            pool = others if len(others) else pool
        if len(enough := _where(pool, lambda each: self.gains(each) and self.job.feeds(each))):
            most = max(map(_kept, enough.to_dict("records")))
            pool = _where(enough, lambda each: _kept(each) == most)
        best = self._best(pool)
        return [Rung(name, best, bool(len(allowed)))] if best else []

    def best(self) -> RankingRow | None:
        """The alternative to the baseline, whether or not it is worth leaving that for."""
        worth = [rung.candidate for rung in self.rungs if rung.name != "tune" and rung.within_limits]
        worth = [each for each in worth if self.gains(each)] or worth
        if self.goal == "fastest" or not worth:
            return self.fastest
        most = max(map(self.job.utilisation, worth))
        as_good = [each for each in worth if self.job.utilisation(each) >= _AS_GOOD_SHARE * most]
        return next(filter(self.job.feeds, worth), as_good[0])

    def watched_fed(self) -> bool:
        return (self.job.demand.utilisation or 0) >= FED_FROM

    def contradicted(self, own_workers: int | None) -> bool:
        """The job was seen to wait, the baseline should not make it, and too few workers do not explain that."""
        seen = self.job.demand.utilisation
        if not self.baseline or seen is None or seen >= TARGET_UTILISATION * self.job.utilisation(self.baseline):
            return False
        return own_workers is None or own_workers >= self.job.workers(self.baseline)

    def baseline_will_do(self, best: RankingRow, own_workers: int | None) -> bool:
        """Never on a demand that is only assumed, nor against what was seen of the job itself."""
        if not self.baseline or not self.job.demand.own or self.contradicted(own_workers):
            return False
        today = self.job.utilisation(self.baseline)
        if self.watched_fed() or self.goal == "fastest":
            return self.watched_fed() or today >= 1
        as_good = not self.job.feeds(best) and today >= _AS_GOOD_SHARE * self.job.utilisation(best)
        return self.job.feeds(self.baseline) or as_good
