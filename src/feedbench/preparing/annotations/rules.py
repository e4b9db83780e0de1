"""Decides which samples pass, and which rule removes each of the others."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from feedbench.preparing.annotations.config import FilterConfig
from feedbench.preparing.annotations.matching import Matched

RULES = (
    "no_record",
    "excluded_worker",
    "flagged_worker",
    "few_records",
    "not_selected",
    "no_time",
    "too_fast",
    "too_slow",
    "outvoted",
)
"""In the order in which they apply. A sample is counted under the one that removes its last record."""
KEPT = len(RULES)
_FIRST_VOTE = RULES.index("not_selected")


def judge_records(rows: pd.DataFrame, config: FilterConfig, flagged: Collection[str] = ()) -> np.ndarray:
    """For each record, the first rule that it fails, or KEPT."""
    workers, codes = rows["worker"].cat.categories, rows["worker"].cat.codes.to_numpy()
    time_ms = rows["time_ms"].to_numpy()
    few = (np.bincount(codes, minlength=len(workers)) < config.min_records_per_worker) & (workers != "")
    failures = {
        "excluded_worker": workers.isin(config.exclude_workers)[codes],
        "flagged_worker": workers.isin(flagged)[codes],
        "few_records": few[codes],
        "not_selected": ~rows["selected"].to_numpy(),
        "no_time": (time_ms < 0) & (time_ms < config.min_time_ms),
        "too_fast": time_ms < config.min_time_ms,
        "too_slow": time_ms > (np.inf if config.max_time_ms is None else config.max_time_ms),
    }
    verdicts = np.full(len(rows), KEPT, np.int8)
    for rule, failed in failures.items():
        np.minimum(verdicts, KEPT - failed * np.int8(KEPT - RULES.index(rule)), out=verdicts)
    return verdicts


def unannotated_splits(matched: Matched) -> list[str]:
    splits = matched.samples["split"]
    if (splits == splits.iloc[0]).all():
        return []
    return sorted(set(splits.unique()).difference(splits.iloc[matched.sample].unique()))


def judge_samples(matched: Matched, of_records: np.ndarray, config: FilterConfig) -> np.ndarray:
    """For each sample, the rule that removes it, or KEPT. Records that are set aside with their worker do not vote."""
    count, verdicts = len(matched.samples), of_records[matched.record]
    result = np.zeros(count, np.int8)
    np.maximum.at(result, matched.sample, verdicts)
    if config.vote == "majority":
        in_favour = np.bincount(matched.sample[verdicts == KEPT], minlength=count)
        votes = np.bincount(matched.sample[verdicts >= _FIRST_VOTE], minlength=count)
        result[(result == KEPT) & (2 * in_favour <= votes)] = RULES.index("outvoted")
    exempt = config.keep_unannotated or matched.samples["split"].isin(unannotated_splits(matched)).to_numpy()
    result[(result == RULES.index("no_record")) & exempt] = KEPT
    return result


def count_by_class(samples: pd.DataFrame, verdicts: np.ndarray) -> pd.DataFrame:
    """A row for each class of each split, with the samples that each rule removed."""
    split_codes, splits = pd.factorize(samples["split"])
    label_codes, labels = pd.factorize(samples["label"], use_na_sentinel=False)
    cells = (split_codes * len(labels) + label_codes) * (KEPT + 1) + verdicts
    counts = np.bincount(cells, minlength=len(splits) * len(labels) * (KEPT + 1)).reshape(-1, KEPT + 1)
    pairs = np.flatnonzero(counts.any(axis=1))
    counts = counts[pairs]
    totals = {
        "split": np.asarray(splits)[pairs // len(labels)],
        "label": np.asarray(labels)[pairs % len(labels)],
        "samples": counts.sum(axis=1),
        "kept": counts[:, KEPT],
        "removed": counts[:, :KEPT].sum(axis=1),
    }
    return pd.DataFrame(totals | dict(zip(RULES, counts[:, :KEPT].T, strict=True)))
