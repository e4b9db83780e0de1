"""Chooses the candidates that are worth tuning and confirming."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.studies.loaders.ranking import simplest, within_limits
from feedbench.studies.loaders.results import ranking_of, read_measured
from feedbench.studies.loaders.settings import ChoiceSettings, Finalist, Limits
from feedbench.studies.loaders.trial import CANDIDATE, MARGIN, SOURCE


def choose(ranking: pd.DataFrame, count: int, limits: Limits) -> pd.DataFrame:
    """The baseline, the `count` fastest, the best within the limits, and the best of each encoding and engine."""
    others = ranking[ranking["store"] != SOURCE]

    def best(group: pd.DataFrame) -> list[Any]:
        close = group[group["samples_per_s"] >= (1 - MARGIN) * group["samples_per_s"].max()]
        return [simplest(close).name] if len(group) else []

    chosen = list(ranking.index[ranking["store"] == SOURCE])
    for _ in range(count):
        chosen += best(others.drop(index=chosen, errors="ignore"))
    groups = [group for column in ("encoding", "engine") for _, group in others.groupby(column)]
    for group in [*groups, within_limits(others, limits.disk_budget, limits.min_psnr)]:
        chosen += best(group)
    return ranking.loc[sorted(set(chosen))].sort_values(CANDIDATE)


def choose_finalists(settings: ChoiceSettings, screened: Sequence[Path], stores: Path, sample: Path) -> list[Finalist]:
    ranking = ranking_of(read_measured(screened)[0], stores, sample, settings.memory_bytes)
    chosen = choose(ranking, settings.count, settings.limits)
    return [Finalist(*each) for each in chosen[[*CANDIDATE, "page_cache"]].itertuples(index=False)]
