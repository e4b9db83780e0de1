"""Joins speed rows, memory rows and failed runs into series: one for each network, variant and method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.studies.training.log_files import RowNotes, folded
from feedbench.tables.user_columns import plain_name

MOST_SERIES = 500
Variant = tuple[tuple[str, str], ...]
# These change the work itself, so their effect must not pass for a method's.
_OF_THE_WORKLOAD = {plain_name(key) for key in ("fp16", "layer_num", "hidden_size", "grad_acc")}
# Values that were read in two units and are this close together have only crossed the border between them.
_ONE_UNIT_WITHIN = 100


def variant_text(variant: Variant) -> str:
    return ", ".join(f"{key}={value}" for key, value in variant)


@dataclass(frozen=True, eq=False)
class Series:
    network: str
    variant: Variant
    method: str
    runs: pd.DataFrame
    """The successes."""
    failures: tuple[int, ...] = ()
    """The failed batch sizes above the largest success, in ascending order."""

    @property
    def names(self) -> dict[str, str]:
        return {"network": self.network, "variant": variant_text(self.variant), "method": self.method}

    @property
    def label(self) -> str:
        return f"{self.network} {self.method}" + (f" ({variant_text(self.variant)})" if self.variant else "")

    @property
    def largest_success(self) -> int:
        return int(self.runs["batch_size"].max())

    @cached_property
    def step_times(self) -> tuple[np.ndarray, np.ndarray]:
        """The batch sizes, and the median of the repeats at each."""
        return self._medians("step_time_s")

    @cached_property
    def peaks(self) -> tuple[np.ndarray, np.ndarray]:
        return self._medians("memory_bytes")

    def _medians(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        medians = self.runs.groupby("batch_size")[column].median().dropna()
        return medians.index.to_numpy(float), medians.to_numpy(float)


def _agree(one: Variant, other: Variant) -> bool:
    values = dict(one)
    return all(values.get(key, value) == value for key, value in other)


def _homes(variant: Variant, known: Sequence[Variant]) -> list[Variant]:
    return [variant] if variant in known else [each for each in known if _agree(variant, each)]


def _by_variant(runs: pd.DataFrame) -> dict[Variant, pd.DataFrame]:
    codes, variants = pd.factorize(runs["variant"])
    _refuse_too_many(len(variants))
    return {variant: runs[codes == code] for code, variant in enumerate(variants)}


def _refuse_too_many(count: int) -> None:
    if count > MOST_SERIES:
        raise UserError(
            f"the training logs hold more than {MOST_SERIES} series, which is the limit; choose some with "
            "training.where, or take a key that changes with every run out of training.variants."
        )


def _join_successes(runs: pd.DataFrame, notes: RowNotes) -> dict[Variant, pd.DataFrame]:
    timed = runs["step_time_s"].notna()
    speed, memory = _by_variant(runs[timed]), _by_variant(runs[~timed])
    joined = dict(speed)
    for variant, rows in memory.items():
        homes = _homes(variant, list(speed))
        # Rows that name more than the speed rows do may join them only if no rival does, or variants would be pooled.
        alone = len(homes) == 1 and (
            set(variant) <= set(homes[0]) or all(_agree(variant, each) for each in memory if _agree(each, homes[0]))
        )
        if alone:
            joined[homes[0]] = pd.concat([joined[homes[0]], rows])
            continue
        joined[variant] = rows
        if homes:
            reason = "the memory row does not tell which speed rows it belongs to; give both the same variant keys"
            notes.add_rows(rows[rows["wanted"]], "unmatched", reason)
    return {variant: rows for variant, rows in joined.items() if rows["wanted"].any()}


def _in_one_unit(runs: pd.DataFrame) -> pd.DataFrame:
    """Small peaks are taken for MiB, but 900,000 beside 1,100,000 is in bytes like its neighbour."""
    peaks, small = runs["memory_bytes"], runs["memory_unit"] == "MiB"
    if not peaks[runs["memory_unit"] == "B"].min() < _ONE_UNIT_WITHIN * peaks[small].max() / 2**20:
        return runs
    return runs.assign(memory_bytes=peaks.mask(small, peaks / 2**20), memory_unit=runs["memory_unit"].mask(small, "B"))


def _join_one_method(network: str, method: str, runs: pd.DataFrame, notes: RowNotes) -> list[Series]:
    joined = _join_successes(runs[~runs["failed"]], notes)
    failures: dict[Variant, set[int]] = {variant: set() for variant in joined}
    for variant, rows in _by_variant(runs[runs["failed"]]).items():
        homes = _homes(variant, list(joined))
        if len(homes) != 1:
            cause = f"could belong to {len(homes)} variants" if homes else "matches no series that has a success"
            notes.add_rows(rows[rows["wanted"]], "unmatched", f'the failed run of {network} with "{method}" {cause}')
            continue
        largest = joined[homes[0]]["batch_size"].max()
        above = rows["batch_size"] > largest
        failures[homes[0]] |= set(rows.loc[above, "batch_size"])
        reasons = (f"failed at batch {size}, but {largest} ran; not a bound" for size in rows.loc[~above, "batch_size"])
        notes.add_rows(rows[~above], "dropped", reasons)
    return [
        Series(network, variant, method, _in_one_unit(rows), tuple(sorted(failures[variant])))
        for variant, rows in joined.items()
    ]


def _order(series: Series) -> tuple[object, ...]:
    # Padding puts 9 before 10.
    values = [(key, value.rjust(20)) for key, value in series.variant]
    return series.network, series.method != "baseline", series.method, values


def _spelled_alike(runs: pd.DataFrame, notes: RowNotes) -> pd.DataFrame:
    """`ResNet50` and `resnet50` are one network, under its most frequent spelling."""
    for column in ("network", "method"):
        counts, usual = runs[column].value_counts(), dict[str, str]()
        names = sorted(counts.index, key=lambda name: (-counts[name], name))
        spelled = runs[column].map({name: usual.setdefault(folded(name), name) for name in names})
        changed = runs[column] != spelled
        pairs = zip(runs.loc[changed, column], spelled[changed], strict=True)
        notes.add_rows(runs[changed], "repaired", (f'the {column} "{old}" is read as "{new}"' for old, new in pairs))
        runs = runs.assign(**{column: spelled})
    return runs


def join_series(runs: pd.DataFrame, notes: RowNotes) -> list[Series]:
    """`runs` are as `read_logs` gives them. The result does not depend on their order."""
    series: list[Series] = []
    for (network, method), rows in _spelled_alike(runs, notes).groupby(["network", "method"]):
        series += _join_one_method(str(network), str(method), rows, notes)
        _refuse_too_many(len(series))
    return sorted(series, key=_order)


def own_settings(series: Series, baseline: Series) -> Variant:
    """What the series names and its baseline does not, such as a memory budget."""
    return tuple(pair for pair in series.variant if pair not in baseline.variant)


def baseline_of(series: Series, among: Sequence[Series]) -> Series | None:
    """The baseline of the same network and variant. It may lack keys that can be settings of the method."""
    if series.method == "baseline":
        return series
    same = [each for each in among if each.method == "baseline" and each.network == series.network]
    within = [
        each
        for each in same
        if set(each.variant) <= set(series.variant)
        and not any(plain_name(key) in _OF_THE_WORKLOAD for key, _ in own_settings(series, each))
    ]
    # One with memory rows alone can be compared with nothing, so it comes last.
    ranks = {each: (len(each.step_times[0]) > 0, len(each.variant)) for each in within}
    closest = [each for each in within if ranks[each] == max(ranks.values())]
    return closest[0] if len(closest) == 1 else None
