"""Chooses the candidates that are worth tuning and confirming, among those screened and those that they point to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.loading.encoding_names import parse_encoding
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.factors import Names
from feedbench.studies.loaders.own_augmentation import NEEDS_PROCESSES_FROM, augment_share_of
from feedbench.studies.loaders.own_recipe import recipe_facts
from feedbench.studies.loaders.ranking import drift_of, rates_by, simplest, within_limits
from feedbench.studies.loaders.results import ranking_of, read_measured
from feedbench.studies.loaders.settings import ChoiceSettings, Finalist, FinalistRules
from feedbench.studies.loaders.trial import CANDIDATE, IN_PLACE, LARGER_FROM, LEAST_GAIN, SOURCE
from feedbench.tables.results import read_table

# Screening is short, and cannot tell apart rates that are within this share of each other.
_CLOSE_SHARE = 0.85
_MUCH_PYTHON = 0.25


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
    new["gil_share"] = new["store"].map(converted.groupby("store")["gil_share"].max())
    new["whole_bytes"] = _predicted(converted, new, "whole_bytes")
    good = rows.assign(seconds=rows["seconds"] * drift_of(rows)).query("status == 'ok'")
    for cache, own in good[good["store"] != SOURCE].groupby("page_cache"):
        rates, asked = rates_by(own, CANDIDATE), new["page_cache"] == cache
        new.loc[asked, "samples_per_s"] = _CLOSE_SHARE * _predicted(rates, new[asked], "samples_per_s")
    return pd.concat([measured, new.dropna(subset=["samples_per_s", "whole_bytes"])], ignore_index=True)


def _kinds_of_copy(candidates: pd.DataFrame, rules: FinalistRules, source_bytes: float) -> Iterator[pd.DataFrame]:
    """The rungs of the advice: every pixel, a larger copy, a smaller one that saves disk, and any."""
    encodings = [parse_encoding(name) for name in candidates["encoding"]]
    whole = np.array([each.keeps_pixels for each in encodings], bool)
    larger = np.array([(each.side or 0) >= LARGER_FROM * rules.size for each in encodings], bool)
    smaller = ~whole & ~larger & (candidates["whole_bytes"] <= source_bytes).to_numpy()
    for kind in (candidates[whole], candidates[larger], candidates[smaller], candidates):
        yield kind
        yield within_limits(kind, rules.limits.disk_budget, rules.limits.min_psnr)


def choose(candidates: pd.DataFrame, rules: FinalistRules, augment_share: float = 0) -> pd.DataFrame:
    """The baseline, the fastest few, and the best of each engine and of each kind of copy, also within the limits.

    `augment_share` is that of the user's own loader.
    """
    baseline, others = (candidates[(candidates["store"] == SOURCE) == side] for side in (True, False))

    def best(group: pd.DataFrame) -> list[Any]:
        close = group[group["samples_per_s"] >= (1 - LEAST_GAIN) * group["samples_per_s"].max()]
        return [simplest(close).name] if len(group) else []

    chosen = list(baseline.index)
    for _ in range(rules.count):
        chosen += best(others.drop(index=chosen, errors="ignore"))
    leading = list(chosen)
    shares = others["samples_per_s"] / others.groupby("encoding")["samples_per_s"].transform("max")
    for _, group in others.groupby("engine"):
        chosen += best(group) if shares[group.index].max() >= rules.rival_share else []
    traits = [traits_of(name) for name in others["engine"]]
    in_processes = others[np.array([each.takes_transform and not each.shares_the_gil for each in traits], bool)]
    augmented = rules.adds_augmentation and augment_share >= NEEDS_PROCESSES_FROM
    usable = in_processes if augmented and len(in_processes) else others
    chosen += best(usable[usable["store"] == IN_PLACE])
    copies = usable[usable["store"] != IN_PLACE]
    for kind in _kinds_of_copy(copies, rules, baseline["whole_bytes"].max() if len(baseline) else np.inf):
        # Which of two close encodings wins must not be left to the screening's noise.
        close = kind[kind["samples_per_s"] >= _CLOSE_SHARE * kind["samples_per_s"].max()]
        leaders = close.sort_values("samples_per_s", ascending=False)["encoding"].unique()[: rules.count]
        chosen += [place for name in leaders for place in best(close[close["encoding"] == name])]
    if (candidates.loc[chosen, "gil_share"] > _MUCH_PYTHON).any():
        # The advice falls back on worker processes where Python's threads would wait for the training loop.
        chosen += best(in_processes)
    return candidates.assign(leads=candidates.index.isin(leading)).loc[sorted(set(chosen))].sort_values(CANDIDATE)


def choose_finalists(
    settings: ChoiceSettings, screened: Sequence[Path], stores: Path, sample: Path, recipe: Path | None
) -> list[Finalist]:
    rows, profiles = read_measured(screened)
    ranking = ranking_of(rows, read_table(stores / "stores.csv"), sample, settings.memory_bytes)
    field = [(each.candidate.store, each.candidate.encoding, each.candidate.engine) for each in settings.field]
    rules = settings.rules
    if facts := recipe_facts(recipe):
        rules = replace(rules, size=facts.size, adds_augmentation=False)
    chosen = choose(with_combinations(ranking, rows, field), rules, augment_share_of(profiles))
    return [Finalist(*each) for each in chosen[[*CANDIDATE, "page_cache", "screened", "leads"]].itertuples(index=False)]
