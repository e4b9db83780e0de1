"""What the candidates will deliver once the user's own augmentation runs on top of them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.ranking import STAGES
from feedbench.studies.loaders.trial import SOURCE, Row

_RATES = ("samples_per_s", "low", "high", "warm_samples_per_s")
_SPEEDUPS = ("speedup", "speedup_low", "speedup_high")
_BATCH_RATES = ("batches_per_s", "batches_per_s_sd")
# A pipeline that only crops, flips and normalises leaves about 3%.
NEEDS_PROCESSES_FROM = 0.1


def augment_share_of(profiles: Iterable[Row]) -> float:
    """Of the time of the user's own loader. NaN if there is none, or if its augmentation cannot be told apart."""
    return next((each["augment_share"] for each in profiles if each.get("augment_share") is not None), math.nan)


def _augmented(row: Mapping[Any, Any], augment_s: float) -> Row:
    added_s = augment_s / min(row["cores"], max(row["workers"], 1))
    # Much of an augmentation is Python, which threads cannot run side by side.
    most = 1 / augment_s if augment_s and traits_of(row["engine"]).shares_the_gil else math.inf

    def slowed(rate: float) -> float:
        return min(1 / (1 / rate + added_s), most) if rate > 0 else rate

    bare, cpu_s = row["samples_per_s"], row["cpu_s_per_sample"]
    in_python_s = row["gil_share"] * cpu_s + augment_s * traits_of(row["engine"]).shares_the_gil
    # A speed-up was measured against the baseline of its own rounds.
    baseline = bare / row["speedup"]
    return {
        **{name: slowed(row[name]) for name in _RATES},
        **{name: slowed(row[name] * baseline) / baseline for name in _SPEEDUPS},
        **{name: row[name] * slowed(bare) / bare for name in _BATCH_RATES},
        "cpu_s_per_sample": cpu_s + augment_s,
        "gil_share": in_python_s / (cpu_s + augment_s),
        "augment_s": augment_s,
    }


def with_augmentation(ranking: pd.DataFrame, augment_share: float) -> pd.DataFrame:
    """The ranking after each converted candidate has taken on that share of the baseline's CPU time.

    Engines that cannot run a transform are left out. So are threads where processes can run a real augmentation
    instead, since how threads fare depends on how much of it holds Python's lock. `bare_samples_per_s` keeps what was
    measured.
    """
    rows = ranking.assign(bare_samples_per_s=ranking["samples_per_s"], augment_s=0.0).to_dict("records")
    (baseline,) = (row for row in rows if row["store"] == SOURCE)
    able = [row for row in rows if row is not baseline and traits_of(row["engine"]).takes_transform]
    if augment_share >= NEEDS_PROCESSES_FROM:
        able = [row for row in able if not traits_of(row["engine"]).shares_the_gil] or able
    rows = [baseline, *(row | _augmented(row, augment_share * baseline["cpu_s_per_sample"]) for row in able)]
    return pd.DataFrame(sorted(rows, key=lambda row: (-STAGES.index(row["stage"]), -row["samples_per_s"])))
