"""From rows of repeats to one summary per candidate, and the choice among candidates that are tied."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from feedbench.loading.engines import ENGINES
from feedbench.loading.stores import STORES
from feedbench.measuring.hardware import CACHEABLE_SHARE
from feedbench.measuring.intervals import Estimate, estimate, paired_ratio
from feedbench.studies.loaders.trial import CANDIDATE, SOURCE, best_setting

STAGES = ("screen", "tune", "confirm")
# Containers add a few percent to the same pictures, and that should not outweigh simplicity.
_SAME_SIZE = 1.1
COLUMNS = [
    *CANDIDATE,
    *("stage", "workers", "batch_size", "page_cache", "samples_per_s", "low", "high", "batches_per_s"),
    *("batches_per_s_sd", "speedup", "speedup_low", "speedup_high", "tied_with_best", "unstable", "shuffle_quality"),
    *("first_batch_s", "cpu_s_per_sample", "peak_memory_bytes", "warm_samples_per_s", "whole_bytes", "fits_in_memory"),
    *("psnr_min", "pixel_share", "whole_convert_s", "machine", "cores"),
]


def confirmed_ratio(rows: pd.DataFrame, first: Mapping[Any, Any], second: Mapping[Any, Any]) -> Estimate | None:
    """The first candidate's rate over the second's, paired by the rounds that both completed."""
    done = rows[(rows["stage"] == "confirm") & (rows["status"] == "ok")].set_index("repeat")
    rates = [done.loc[(done[CANDIDATE] == [each[name] for name in CANDIDATE]).all(axis=1)] for each in (first, second)]
    both = rates[0].index.intersection(rates[1].index)
    return paired_ratio(*(each.loc[both, "samples_per_s"] for each in rates)) if len(both) >= 2 else None


def is_tied(rows: pd.DataFrame, candidate: Mapping[Any, Any], best: Mapping[Any, Any]) -> bool:
    ratio = confirmed_ratio(rows, candidate, best)
    return ratio is not None and ratio.high >= 1


def _summary(rows: pd.DataFrame, fits_in_memory: bool) -> dict[Any, Any]:
    caches = set(rows["page_cache"])
    cache = "warm" if "warm" in caches and (fits_in_memory or "cold" not in caches) else "cold"
    deciding = rows[rows["page_cache"] == cache]
    stage = max(deciding["stage"], key=STAGES.index)
    deciding = deciding[deciding["stage"] == stage]
    setting = best_setting(deciding.to_dict("records"))
    deciding = deciding[(deciding[["workers", "batch_size"]] == list(setting or ())).all(axis=1)]
    rate, warm = estimate(deciding["samples_per_s"]), rows[rows["page_cache"] == "warm"]
    return {
        **deciding.iloc[0][[*CANDIDATE, "stage", "workers", "batch_size", "page_cache", "machine", "cores"]].to_dict(),
        **deciding[["batches_per_s", "first_batch_s", "cpu_s_per_sample", "peak_memory_bytes"]].median().to_dict(),
        "samples_per_s": rate.median,
        "low": rate.low,
        "high": rate.high,
        "batches_per_s_sd": deciding["batches_per_s"].std(),
        "unstable": rate.unstable,
        "shuffle_quality": rows["shuffle_quality"].median() if rows["shuffle_quality"].notna().any() else math.nan,
        "warm_samples_per_s": rate.median if cache == "warm" else warm["samples_per_s"].median(),
        "fits_in_memory": fits_in_memory,
    }


def rank(rows: pd.DataFrame, stores: pd.DataFrame, source_bytes: int, memory_bytes: int) -> pd.DataFrame:
    """Finalists first, and then by rate. Cold rates decide where the whole dataset would not fit in memory."""
    sizes = stores.set_index(["store", "encoding"])[["whole_bytes", "whole_convert_s", "psnr_min", "pixel_share"]]
    known: dict[Any, Any] = sizes.to_dict("index")
    known[SOURCE, "original"] = {
        "whole_bytes": source_bytes,
        "whole_convert_s": 0,
        "psnr_min": math.inf,
        "pixel_share": 1,
    }
    summaries = []
    # A finalist that failed in any round is not confirmed.
    failed = (rows["status"] != "ok").groupby([rows[name] for name in ("stage", *CANDIDATE)]).transform("any")
    rows = rows[~(failed & (rows["stage"] == "confirm"))]
    for (store, encoding, _), own in rows[rows["status"] == "ok"].groupby(CANDIDATE, sort=False):
        size = known[store, encoding]
        summaries.append(size | _summary(own, size["whole_bytes"] <= CACHEABLE_SHARE * memory_bytes))
    # The machine's speed may drift between stages, so a rate is only ranked and divided within its own.
    summaries.sort(key=lambda each: (-STAGES.index(each["stage"]), -each["samples_per_s"]))
    confirmed = [each for each in summaries if each["stage"] == "confirm"]
    baseline = next((each for each in summaries if each["store"] == SOURCE), None)
    source = rows[(rows["store"] == SOURCE) & (rows["status"] == "ok")]
    for each in summaries:
        each["tied_with_best"] = each in confirmed and is_tied(rows, each, confirmed[0])
        if baseline and (ratio := confirmed_ratio(rows, each, baseline)):
            each |= {"speedup": ratio.median, "speedup_low": ratio.low, "speedup_high": ratio.high}
        elif baseline and len(peer := source[source["stage"] == each["stage"]]):
            each["speedup"] = each["samples_per_s"] / _summary(peer, baseline["fits_in_memory"])["samples_per_s"]
    return pd.DataFrame(summaries, columns=COLUMNS)


def simplest(candidates: pd.DataFrame) -> "pd.Series[Any]":
    """Among those of the least size, the one whose store and engine are the simplest."""
    small = candidates[candidates["whole_bytes"] <= _SAME_SIZE * candidates["whole_bytes"].min()]
    places = [
        (list(STORES).index(store), list(ENGINES).index(engine))
        for store, engine in zip(small["store"], small["engine"], strict=True)
    ]
    return small.iloc[places.index(min(places))]


def within_limits(ranking: pd.DataFrame, disk_budget: float | None, min_psnr: float | None) -> pd.DataFrame:
    return ranking[(ranking["whole_bytes"] <= (disk_budget or math.inf)) & (ranking["psnr_min"] >= (min_psnr or 0))]
