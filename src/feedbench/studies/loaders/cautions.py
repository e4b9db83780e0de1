"""What a reader must know before trusting a ranking."""

from collections.abc import Iterator, Sequence

import pandas as pd

from feedbench.measuring.hardware import NETWORK_FILE_SYSTEMS
from feedbench.studies.loaders.trial import CANDIDATE, SOURCE, label

_FEW_BATCHES = 8


def _named(table: pd.DataFrame) -> str:
    names = list(dict.fromkeys(label(*each) for each in table[CANDIDATE].itertuples(index=False)))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def cautions(rows: pd.DataFrame, ranking: pd.DataFrame, page_cache: Sequence[str]) -> Iterator[str]:
    for status, failed in rows[rows["status"] != "ok"].groupby("status", sort=False):
        yield f"{_named(failed)}: {str(status).rstrip('.')}."
    good, finalists = rows[rows["status"] == "ok"], ranking[ranking["stage"] == "confirm"]
    if good.empty:
        return
    if len(unstable := finalists[finalists["unstable"].astype(bool)]):
        yield f"The rounds scatter by more than 15% for {_named(unstable)}. Use an idle machine, or effort=thorough."
    if len(hardware := good[["cpu", "cores"]].drop_duplicates()) > 1:
        kinds = "; ".join(f"{cpu} with {cores} cores" for cpu, cores in hardware.itertuples(index=False))
        yield f"The rows come from different hardware ({kinds}), and should not be ranked together. Set `machine`."
    if (good["memory_kind"] != "pss").any():
        yield "This system has no proportional set size. Memory is the resident size, which counts shared pages twice."

    if "cold" in page_cache and not (good["page_cache"] == "cold").any():
        yield "The page cache could not be emptied on this file system, so every timing is warm."
    if len(large := finalists[~finalists["fits_in_memory"].astype(bool) & (finalists["page_cache"] == "warm")]):
        yield f"The whole dataset will not fit in memory for {_named(large)}, but only warm rates were measured."
    cold = good[(good["stage"] == "confirm") & (good["page_cache"] == "cold")]
    if (cold["samples"] < _FEW_BATCHES * cold["batch_size"] * cold["workers"]).any():
        yield "Cold rates decide, and a cold pass is so short that starting up weighs on it. Raise loaders.sample."
    if len(remote := good[(good["page_cache"] == "cold") & good["file_system"].isin(NETWORK_FILE_SYSTEMS)]):
        yield f"The {remote['file_system'].iloc[0]} server may cache a small sample, so cold rates may be too high."
    ours, theirs = (set(good.loc[(good["store"] == SOURCE) == side, "mount"]) for side in (False, True))
    if ours and theirs and ours != theirs:
        yield (
            f"The stores are on {min(ours)} and the source is on {min(theirs)}. The folder store in `original` shows "
            "how much of a cold gain is the disk's and not the format's."
        )
