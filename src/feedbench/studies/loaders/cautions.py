"""What a reader must know before trusting a ranking."""

from collections.abc import Iterator, Sequence

import pandas as pd

from feedbench.measuring.hardware import NETWORK_FILE_SYSTEMS
from feedbench.studies.loaders.decisions import QUIET_SHARE
from feedbench.studies.loaders.trial import CANDIDATE, OWN_FILES, SOURCE, label

_FEW_BATCHES = 8


def _named(table: pd.DataFrame) -> str:
    names = list(dict.fromkeys(label(*each) for each in table[CANDIDATE].itertuples(index=False)))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _never_cold(good: pd.DataFrame, ranking: pd.DataFrame) -> "pd.Series[bool]":
    """A combination that was not screened is timed only in the state that decides for it, so stores count."""
    return ~ranking["store"].isin(good.loc[good["page_cache"] == "cold", "store"])


def busy_machine(ranking: pd.DataFrame) -> str | None:
    """What other programs did to the finalists' timings, if anything."""
    finalists = ranking[ranking["stage"] == "confirm"]
    if not (finalists["free_cores"] / finalists["cores"]).astype(float).mean() < QUIET_SHARE:
        return None
    free, cores = finalists["free_cores"].mean(), finalists["cores"].max()
    return f"other programs left the loaders only {free:.1f} of {cores:.0f} cores"


def cautions(rows: pd.DataFrame, ranking: pd.DataFrame, page_cache: Sequence[str]) -> Iterator[str]:
    # What is not installed is no fault of this run, and the report lists it by itself.
    troubled = rows[~rows["status"].astype(str).str.startswith(("ok", "not measured"))]
    for status, failed in troubled.groupby("status", sort=False):
        yield f"{_named(failed)}: {str(status).rstrip('.')}."
    good, finalists = rows[rows["status"] == "ok"], ranking[ranking["stage"] == "confirm"]
    if good.empty:
        return
    if len(unstable := finalists[finalists["unstable"].astype(bool)]):
        yield f"The rate is not known within 15% for {_named(unstable)}. Use an idle machine, or effort=thorough."
    if busy := busy_machine(ranking):
        yield f"The rates are too low, since {busy}. Measure on an idle machine."
    if len(hardware := good[["cpu", "cores"]].drop_duplicates()) > 1:
        kinds = "; ".join(f"{cpu} with {cores} cores" for cpu, cores in hardware.itertuples(index=False))
        yield f"The rows come from different hardware ({kinds}), and should not be ranked together. Set `machine`."
    if (good["memory_kind"] != "pss").any():
        yield "This system has no proportional set size. Memory is the resident size, which counts shared pages twice."

    if "cold" in page_cache and not (good["page_cache"] == "cold").any():
        yield "The page cache could not be emptied on this file system, so every timing is warm."
    elif "cold" in page_cache and len(stuck := ranking[_never_cold(good, ranking)]):
        yield f"The page cache could not be emptied for {_named(stuck)}, so there are only warm rates to compare."
    paired = finalists.dropna(subset="speedup_cache")
    if len(other := paired[(paired["speedup_cache"] != paired["page_cache"]) & (paired["store"] != SOURCE)]):
        own, shared = other.iloc[0][["page_cache", "speedup_cache"]]
        yield (
            f"The rate of {_named(other)} is from a {own} page cache, and the baseline's is not. The speed-up is "
            f"therefore between their {shared} rates."
        )
    if len(large := finalists[~finalists["fits_in_memory"].astype(bool) & (finalists["page_cache"] == "warm")]):
        yield f"The whole dataset will not fit in memory for {_named(large)}, but only warm rates were measured."
    cold = good[(good["stage"] == "confirm") & (good["page_cache"] == "cold")]
    if (cold["samples"] < _FEW_BATCHES * cold["batch_size"] * cold["workers"]).any():
        yield "Cold rates decide, and a cold pass is so short that starting up weighs on it. Raise loaders.sample."
    if len(remote := good[(good["page_cache"] == "cold") & good["file_system"].isin(NETWORK_FILE_SYSTEMS)]):
        yield f"The {remote['file_system'].iloc[0]} server may cache a small sample, so cold rates may be too high."
    ours, theirs = (set(good.loc[good["store"].isin(OWN_FILES) == side, "mount"]) for side in (False, True))
    if ours and theirs and ours != theirs:
        yield (
            f"The stores are on {min(ours)} and the source is on {min(theirs)}. A cold gain may therefore be the "
            "disk's and not the format's."
        )
