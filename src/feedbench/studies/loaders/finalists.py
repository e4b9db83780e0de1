"""Chooses the candidates that are worth tuning and confirming, among those screened and those that they point to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.loading.encoding_names import parse_encoding
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.factors import Names
from feedbench.studies.loaders.ranking import drift_of, simplest, within_limits
from feedbench.studies.loaders.results import ranking_of, read_measured
from feedbench.studies.loaders.settings import ChoiceSettings, Finalist, Wishes
from feedbench.studies.loaders.trial import CANDIDATE, MARGIN, SOURCE
from feedbench.tables.results import read_table

# Screening is short, and cannot tell apart rates that are within this share of each other.
_CLOSE_SHARE = 0.85


def _predicted(measured: pd.DataFrame, wanted: pd.DataFrame, column: str) -> np.ndarray:
    """The store, the encoding and the engine each multiply the value. NaN where the measurements do not settle it."""
    levels = pd.get_dummies(pd.concat([measured[CANDIDATE], wanted[CANDIDATE]])).to_numpy(float)
    known, asked = levels[: len(measured)], levels[len(measured) :]
    weights = asked @ np.linalg.pinv(known)
    settled = np.isclose(weights @ known, asked, atol=1e-6).all(axis=1)
    return np.where(settled, np.exp(weights @ np.log(measured[column].to_numpy(float))), np.nan)


def with_combinations(ranking: pd.DataFrame, rows: pd.DataFrame, field: Sequence[Names]) -> pd.DataFrame:
    """Adds the candidates that were not tried, at a share of the rate that their factors promise.

    So one of them displaces a measured candidate only if it promises more than the noise could.
    """
    measured = ranking.assign(samples_per_s=ranking["samples_per_s"] / ranking["drift"], screened=True)
    converted, tried = measured[measured["store"] != SOURCE], set(rows[CANDIDATE].itertuples(index=False, name=None))
    kept = converted.drop_duplicates("encoding")[["encoding", "page_cache", "psnr_min", "pixel_share"]]
    new = pd.DataFrame([names for names in field if names not in tried], columns=CANDIDATE)
    if new.empty or converted.empty:
        return measured
    new = new.merge(kept).assign(screened=False, samples_per_s=np.nan)
    new["whole_bytes"] = _predicted(converted, new, "whole_bytes")
    good = rows.assign(samples_per_s=rows["samples_per_s"] / drift_of(rows)).query("status == 'ok'")
    for cache, own in good[good["store"] != SOURCE].groupby("page_cache"):
        rates, asked = own.groupby(CANDIDATE, as_index=False)[["samples_per_s"]].mean(), new["page_cache"] == cache
        new.loc[asked, "samples_per_s"] = _CLOSE_SHARE * _predicted(rates, new[asked], "samples_per_s")
    return pd.concat([measured, new.dropna(subset=["samples_per_s", "whole_bytes"])], ignore_index=True)


def _kinds_of_copy(candidates: pd.DataFrame, wishes: Wishes, source_bytes: float) -> Iterator[pd.DataFrame]:
    """The rungs of the advice: every pixel, a larger copy, a smaller one that saves disk, and any."""
    encodings = [parse_encoding(name) for name in candidates["encoding"]]
    whole = np.array([each.keeps_pixels for each in encodings], bool)
    larger = np.array([(each.side or 0) >= wishes.larger_from for each in encodings], bool)
    smaller = ~whole & ~larger & (candidates["whole_bytes"] <= source_bytes).to_numpy()
    for kind in (candidates[whole], candidates[larger], candidates[smaller], candidates):
        yield kind
        yield within_limits(kind, wishes.limits.disk_budget, wishes.limits.min_psnr)


def choose(candidates: pd.DataFrame, wishes: Wishes) -> pd.DataFrame:
    """The baseline, the fastest few, and the best of each engine and of each kind of copy, also within the limits."""
    baseline, others = (candidates[(candidates["store"] == SOURCE) == side] for side in (True, False))

    def best(group: pd.DataFrame) -> list[Any]:
        close = group[group["samples_per_s"] >= (1 - MARGIN) * group["samples_per_s"].max()]
        return [simplest(close).name] if len(group) else []

    chosen = list(baseline.index)
    for _ in range(wishes.count):
        chosen += best(others.drop(index=chosen, errors="ignore"))
    leading = list(chosen)
    shares = others["samples_per_s"] / others.groupby("encoding")["samples_per_s"].transform("max")
    for _, group in others.groupby("engine"):
        chosen += best(group) if shares[group.index].max() >= wishes.rival_share else []
    # The advice falls back on worker processes where threads would wait for the training loop.
    traits = [traits_of(name) for name in others["engine"]]
    in_processes = others[np.array([each.takes_transform and not each.shares_the_gil for each in traits], bool)]
    chosen += best(in_processes)
    usable = in_processes if wishes.own_augmentation and len(in_processes) else others
    for kind in _kinds_of_copy(usable, wishes, baseline["whole_bytes"].max() if len(baseline) else np.inf):
        # Which of two close encodings wins must not be left to the screening's noise.
        close = kind[kind["samples_per_s"] >= _CLOSE_SHARE * kind["samples_per_s"].max()]
        leaders = close.sort_values("samples_per_s", ascending=False)["encoding"].unique()[: wishes.count]
        chosen += [place for name in leaders for place in best(close[close["encoding"] == name])]
    return candidates.assign(leads=candidates.index.isin(leading)).loc[sorted(set(chosen))].sort_values(CANDIDATE)


def choose_finalists(settings: ChoiceSettings, screened: Sequence[Path], stores: Path, sample: Path) -> list[Finalist]:
    rows = read_measured(screened)[0]
    ranking = ranking_of(rows, read_table(stores / "stores.csv"), sample, settings.memory_bytes)
    field = [(each.candidate.store, each.candidate.encoding, each.candidate.engine) for each in settings.field]
    chosen = choose(with_combinations(ranking, rows, field), settings.wishes)
    return [Finalist(*each) for each in chosen[[*CANDIDATE, "page_cache", "screened", "leads"]].itertuples(index=False)]
