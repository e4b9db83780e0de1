"""From rows of repeats to one summary per candidate, and the choice among candidates that are tied."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from feedbench.loading.engines import ENGINES
from feedbench.loading.stores import STORES
from feedbench.measuring.hardware import CACHEABLE_SHARE
from feedbench.measuring.intervals import UNSTABLE_ABOVE, Estimate, is_slower, rate_of, ratio_of
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.decisions import best_setting, by_setting, worker_cap
from feedbench.studies.loaders.trial import CANDIDATE, IN_PLACE, SOURCE, USER

STAGES = ("screen", "tune", "confirm")
# Containers add a few percent to the same pictures, and that should not outweigh simplicity.
_SAME_SIZE = 1.1
COLUMNS = [
    *CANDIDATE,
    *("stage", "workers", "batch_size", "page_cache", "samples_per_s", "low", "high", "batches_per_s"),
    *("batches_per_s_sd", "speedup", "speedup_low", "speedup_high", "tied_with_best", "unstable", "shuffle_quality"),
    *("first_batch_s", "cpu_s_per_sample", "peak_memory_bytes", "warm_samples_per_s", "whole_bytes", "fits_in_memory"),
    *("psnr_min", "pixel_share", "whole_convert_s", "machine", "cores"),
    *("speedup_cache", "drift", "worker_cap", "free_cores", "verified", "gil_share", "read_bytes"),
]


def _turns(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    return rows[["samples", "seconds"]].to_dict("records")


def rates_by(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """`samples_per_s` over all the turns that share these columns."""
    sums = rows.astype({"samples": float, "seconds": float}).groupby(keys, as_index=False)[["samples", "seconds"]].sum()
    return sums.assign(samples_per_s=sums["samples"] / sums["seconds"])


def _own(rows: pd.DataFrame, candidate: Mapping[Any, Any]) -> pd.DataFrame:
    return rows[(rows["status"] == "ok") & (rows[CANDIDATE] == [candidate[name] for name in CANDIDATE]).all(axis=1)]


def confirmed_ratio(
    rows: pd.DataFrame, first: Mapping[Any, Any], second: Mapping[Any, Any], page_cache: str
) -> Estimate | None:
    """The first candidate's rate over the second's, paired by the rounds that both completed."""
    done = rows[(rows["stage"] == "confirm") & (rows["page_cache"] == page_cache)]
    turns = [_turns(_own(done, each)) for each in (first, second)]
    return ratio_of(*turns) if min(map(len, turns)) >= 2 else None


def is_tied(rows: pd.DataFrame, candidate: Mapping[Any, Any], best: Mapping[Any, Any]) -> bool:
    ratio = confirmed_ratio(rows, candidate, best, best["page_cache"])
    return candidate["page_cache"] == best["page_cache"] and ratio is not None and not is_slower(ratio)


def at_best_setting(rows: pd.DataFrame) -> pd.DataFrame:
    """Of one candidate's good rows from one stage and one state of the page cache."""
    setting = best_setting(by_setting(rows.to_dict("records")), rows["cores"].iloc[0])
    return rows[(rows[["workers", "batch_size"]] == list(setting)).all(axis=1)]


def _latest(rows: pd.DataFrame, page_cache: str) -> pd.DataFrame:
    own = rows[rows["page_cache"] == page_cache]
    return at_best_setting(own[own["stage"] == max(own["stage"], key=STAGES.index)]) if len(own) else own


def _rate(rows: pd.DataFrame) -> float:
    return rate_of(_turns(rows)).median if len(rows) else math.nan


def drift_of(rows: pd.DataFrame) -> "pd.Series[float]":
    """How much faster the machine was for each warm row of the screening than when the baseline was screened."""
    beside = rows.reindex(columns=["baseline_samples_per_s"]).iloc[:, 0].astype(float)
    level = beside[rows["store"] == SOURCE].median() if beside[rows["store"] == SOURCE].notna().any() else math.nan
    return (beside / level).where(rows["page_cache"] == "warm").fillna(1.0)


def _summary(rows: pd.DataFrame, fits_in_memory: bool) -> dict[Any, Any]:
    caches = set(rows["page_cache"])
    cache = "warm" if "warm" in caches and (fits_in_memory or "cold" not in caches) else "cold"
    deciding, tuned = _latest(rows, cache), rows[(rows["stage"] == "tune") & (rows["page_cache"] == cache)]
    rate, first = rate_of(_turns(deciding)), deciding.iloc[0]
    return {
        **first[[*CANDIDATE, "stage", "workers", "batch_size", "page_cache", "machine", "cores", "drift"]].to_dict(),
        **deciding[["first_batch_s", "peak_memory_bytes"]].median().to_dict(),
        "cpu_s_per_sample": np.average(deciding["cpu_s_per_sample"], weights=deciding["samples"]),
        "free_cores": np.average(deciding["free_cores"], weights=deciding["seconds"]),
        "gil_share": deciding["gil_share"].astype(float).mean() if traits_of(first["engine"]).shares_the_gil else 0.0,
        "samples_per_s": rate.median,
        "low": rate.low,
        "high": rate.high,
        "batches_per_s": np.average(deciding["batches_per_s"], weights=deciding["seconds"]),
        "batches_per_s_sd": deciding["batches_per_s"].std(),
        "unstable": len(deciding) > 1 and rate.half_width > UNSTABLE_ABOVE,
        "shuffle_quality": rows["shuffle_quality"].median() if rows["shuffle_quality"].notna().any() else math.nan,
        "warm_samples_per_s": _rate(_latest(rows, "warm")),
        "fits_in_memory": fits_in_memory,
        "worker_cap": bool(len(tuned) and worker_cap(by_setting(tuned.to_dict("records")), first["cores"])),
        "verified": first["engine"] != USER,
    }


def _speedup(rows: pd.DataFrame, each: Mapping[Any, Any], baseline: Mapping[Any, Any]) -> dict[str, Any]:
    """Both rates come from one stage and one state of the page cache: cold, if that decides for either of them."""
    stage = rows[rows["stage"] == each["stage"]]
    for cache in ("cold", "warm") if "cold" in (each["page_cache"], baseline["page_cache"]) else ("warm",):
        if each["stage"] == "confirm" and (ratio := confirmed_ratio(stage, each, baseline, cache)):
            interval = {"speedup_low": ratio.low, "speedup_high": ratio.high}
            return {"speedup": ratio.median, **interval, "speedup_cache": cache}
        ours, theirs = (_latest(_own(stage, candidate), cache) for candidate in (each, baseline))
        if len(ours) and len(theirs):
            return {"speedup": _rate(ours) / ours["drift"].iloc[0] / _rate(theirs), "speedup_cache": cache}
    return {}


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
    known = {key: size | {"read_bytes": size["whole_bytes"]} for key, size in known.items()}
    if len(in_place := rows[(rows["store"] == IN_PLACE) & (rows["status"] == "ok")]):
        # Without an index it takes no disk, which no logarithmic scale could show.
        index_bytes = max(1, round(source_bytes * in_place["index_share"].max()))
        own_sizes = {"whole_bytes": index_bytes, "read_bytes": source_bytes + index_bytes}
        known[IN_PLACE, "original"] = known[SOURCE, "original"] | own_sizes
    summaries = []
    # A finalist that failed in any round is not confirmed.
    failed = (rows["status"] != "ok").groupby([rows[name] for name in ("stage", *CANDIDATE)]).transform("any")
    rows = rows.assign(drift=drift_of(rows))[~(failed & (rows["stage"] == "confirm"))]
    for (store, encoding, _), own in rows[rows["status"] == "ok"].groupby(CANDIDATE, sort=False):
        size = known[store, encoding]
        summaries.append(size | _summary(own, size["read_bytes"] <= CACHEABLE_SHARE * memory_bytes))
    # The machine's speed may drift between stages, so a rate is only ranked and divided within its own.
    summaries.sort(key=lambda each: (-STAGES.index(each["stage"]), -each["samples_per_s"] / each["drift"]))
    confirmed = [each for each in summaries if each["stage"] == "confirm"]
    baseline = next((each for each in summaries if each["store"] == SOURCE), None)
    for each in summaries:
        each["tied_with_best"] = each["stage"] == "confirm" and is_tied(rows, each, confirmed[0])
        each |= _speedup(rows, each, baseline) if baseline else {}
    return pd.DataFrame(summaries, columns=COLUMNS)


def simplest(candidates: pd.DataFrame) -> "pd.Series[Any]":
    """Among those of the least size, the one whose store and engine are the simplest."""
    small = candidates[candidates["whole_bytes"] <= _SAME_SIZE * candidates["whole_bytes"].min()]
    places = [
        ([IN_PLACE, *STORES].index(store), list(ENGINES).index(engine))
        for store, engine in zip(small["store"], small["engine"], strict=True)
    ]
    return small.iloc[places.index(min(places))]


def within_limits(ranking: pd.DataFrame, disk_budget: float | None, min_psnr: float | None) -> pd.DataFrame:
    return ranking[(ranking["whole_bytes"] <= (disk_budget or math.inf)) & (ranking["psnr_min"] >= (min_psnr or 0))]
