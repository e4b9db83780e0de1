"""Turns training logs into runs: one row each, in seconds and bytes, with every repair noted."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.loading.watching.log import is_watch_log
from feedbench.studies.training.config import LogColumns, TrainingConfig
from feedbench.studies.training.log_files import RowNotes, folded, log_files, network_of, numbers_or_nan, open_log
from feedbench.studies.training.unread_columns import hidden_series, models_in
from feedbench.tables.user import UserTable
from feedbench.tables.user_columns import Wanted, plain_name, quoted
from feedbench.tables.user_values import FALSE, MISSING, TRUE
from feedbench.units import parse_bytes

_KEYS = {
    "network": ("network",),
    "method": ("algorithm", "alg", "method"),
    "batch_size": ("batch_size",),
    "samples_per_s": ("ips", "samples_per_s"),
    "step_time": ("batch_time", "step_time", "step_time_s"),
    "memory": ("peak", "peak_mem", "peak_memory_bytes"),
    "ckpt": ("ckpt",),
    "out_of_memory": ("out_of_memory", "oom"),
}
_MEASURES = ("samples_per_s", "step_time", "memory", "out_of_memory")
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6}
_NOTHING = ("", "none", "null", "nan", "na", "n/a")
_AGREE_WITHIN = 0.02
# No device has a million MiB, and no training step takes under a million bytes.
_BYTES_FROM = 1e6
_LARGEST_BATCH = 2**31


@dataclass(frozen=True)
class Logs:
    runs: pd.DataFrame
    """file, line, network, method, variant (pairs of key and value), batch_size, step_time_s, memory_bytes, failed,
    memory_unit (where it was inferred) and wanted (false for a row that lacks a key of the filter)."""
    notes: RowNotes
    absent_variants: list[str]
    warnings: list[str]


def _canonical(value: object) -> str:
    """24, "24" and 24.0 are one value, as are true and True. No value is ""."""
    text = str(value).strip()
    if text.lower() in (*_NOTHING, "true", "false"):
        return "" if text.lower() in _NOTHING else text.lower()
    try:
        number = float(text)
    except ValueError:
        return text
    return f"{number:.15g}"


def _method(name: object) -> str:
    return "baseline" if str(name).strip().lower() in (*_NOTHING, "baseline") else str(name).strip()


def _each_distinct(values: pd.Series, change: Callable[[Any], str]) -> pd.Series:
    return values.map({value: change(value) for value in values.unique()})


class _Log:
    """One file. A role, such as the method, may go by several keys in it; a row's first value counts."""

    def __init__(
        self,
        name: str,
        table: UserTable,
        keys: Mapping[str, Sequence[str]],
        renamed: Mapping[str, str],
        notes: RowNotes,
        claimed: Collection[str],
    ) -> None:
        self.table, self.notes = table, notes
        self.renamed = {folded(old): new for old, new in renamed.items()}
        self.keys = {role: [key for key in names if key in table] for role, names in keys.items()}
        self.rows = pd.DataFrame({"file": name, "line": table.lines})
        self.models = None if self.keys["network"] else models_in(table, claimed)

    def text(self, *keys: str) -> pd.Series:
        merged = pd.Series("", index=self.rows.index, dtype=str)
        for key in keys:
            if key in self.table:
                merged = merged.where(merged != "", self.table.text(key))
        return merged

    def flags(self, role: str) -> np.ndarray:
        true = np.zeros(len(self.rows), bool)
        for key in self.keys[role]:
            true |= _each_distinct(self.text(key), folded).isin(TRUE).to_numpy(bool)
        return true

    def with_clear_flags(self, used: np.ndarray) -> np.ndarray:
        """The rows that are left. To read an unknown word as false would pool a method's runs with the baseline's."""
        for key in (*self.keys["ckpt"], *self.keys["out_of_memory"]):
            text, header = self.text(key), quoted(self.table.header(key))
            bad = used & ~_each_distinct(text, folded).isin((*TRUE, *FALSE, *MISSING)).to_numpy(bool)
            reasons = (f"{header} is {quoted(word)}, not true or false (else rename that key)" for word in text[bad])
            self.notes.add_rows(self.rows[bad], "dropped", reasons)
            used = used & ~bad
        return used

    def numbers(self, role: str, noted: np.ndarray) -> np.ndarray:
        merged = np.full(len(self.rows), np.nan)
        for key in self.keys[role]:
            values, unreadable = numbers_or_nan(self.table, key)
            header, bad = quoted(self.table.header(key)), unreadable & noted
            reasons = (f"{header} is {quoted(text)}, not a number; it is not used" for text in self.text(key)[bad])
            self.notes.add_rows(self.rows[bad], "repaired", reasons)
            merged = np.where(np.isnan(merged), values, merged)
        return merged

    def methods(self) -> pd.Series:
        given = self.text(*self.keys["method"])
        named = _each_distinct(given, lambda name: _method(self.renamed.get(folded(name), name)))
        with_ckpt = _each_distinct(
            named, lambda name: "ckpt" if name == "baseline" else name if "ckpt" in name.lower() else f"{name}+ckpt"
        )
        return named.where(~self.flags("ckpt"), with_ckpt)

    def networks(self) -> pd.Series:
        named = self.text(*self.keys["network"]) if self.models is None else self.models
        return named.where(named != "", network_of(self.table.path))


def _filter(log: _Log, where: Mapping[str, list[Any]], keys: Mapping[str, Sequence[str]]) -> tuple[np.ndarray, ...]:
    """The rows that have the wanted values, and those that at least have no other."""
    wanted, possible = np.ones(len(log.rows), bool), np.ones(len(log.rows), bool)
    for given, values in where.items():
        key = plain_name(given)
        if key in ("method", *keys["method"]):
            column, values = log.methods(), [_method(value) for value in values]
        else:
            column = log.networks() if key in ("network", *keys["network"]) else log.text(key)
        column = _each_distinct(column, lambda value: folded(_canonical(value)))
        matches = column.isin([folded(_canonical(value)) for value in values]).to_numpy(bool)
        wanted &= matches
        possible &= matches | (column == "").to_numpy(bool)
    return wanted, possible


def _step_times(log: _Log, batch: np.ndarray, used: np.ndarray, unit: str) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, and which runs failed."""
    failed = log.flags("out_of_memory")
    for key in (*log.keys["samples_per_s"], *log.keys["step_time"], *log.keys["memory"]):
        failed |= log.text(key).str.contains(r"\boom\b|out.?of.?memory", case=False).to_numpy(bool)
    rate = log.numbers("samples_per_s", used & ~failed)
    unnamed = log.text(*(key for key in log.keys["step_time"] if key != plain_name("step_time_s"))).to_numpy() != ""
    given = log.numbers("step_time", used & ~failed) * np.where(unnamed, _SECONDS[unit], 1)
    failed |= (rate < 0) | (np.isnan(rate) & (given < 0))
    implied = batch / np.where(rate > 0, rate, np.nan)
    differ = np.abs(given / implied - 1) > _AGREE_WITHIN
    noted = differ & used & ~failed
    reasons = (
        f"a step time of {one:.6g} s contradicts the throughput; batch size / throughput = {other:.6g} s is used"
        for one, other in zip(given[noted], implied[noted], strict=True)
    )
    log.notes.add_rows(log.rows[noted], "repaired", reasons)
    return np.where(failed, np.nan, np.where(differ | ~(given > 0), implied, given)), failed


def _memory(log: _Log, used: np.ndarray, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Bytes, and the unit of each value where it had to be inferred."""
    values = log.numbers("memory", used)
    log.notes.add_rows(log.rows[used & (values <= 0)], "repaired", "the peak memory is not above 0; it is not used")
    values = np.where(values > 0, values, np.nan)
    unnamed = log.text(*(key for key in log.keys["memory"] if not key.endswith("bytes"))).to_numpy() != ""
    if unit:
        return values * np.where(unnamed, parse_bytes(f"1{unit}"), 1), np.full(len(values), "")
    inferred = np.where(unnamed & (values > 0), np.where(values < _BYTES_FROM, "MiB", "B"), "")
    return values * np.where(inferred == "MiB", 2**20, 1), inferred


def _runs(
    log: _Log, columns: LogColumns, variants: Sequence[str], wanted: np.ndarray, used: np.ndarray
) -> pd.DataFrame:
    batch = log.numbers("batch_size", np.zeros_like(used))
    whole = (batch >= 1) & (batch <= _LARGEST_BATCH) & (batch == np.floor(batch))
    given = log.text(*log.keys["batch_size"])[used & ~whole]
    reasons = (f"the batch size is {quoted(text) if text else 'missing'}, not a whole number above 0" for text in given)
    log.notes.add_rows(log.rows[used & ~whole], "dropped", reasons)
    totals = used & whole & log.networks().str.fullmatch(r"(?i)(grand |sub)?totals?:?").to_numpy(bool)
    log.notes.add_rows(log.rows[totals], "dropped", "a row of totals is no run")
    used, batch = log.with_clear_flags(used & whole & ~totals), np.where(whole, batch, 1)

    seconds, failed = _step_times(log, batch, used, columns.time_unit)
    memory, units = _memory(log, used & ~failed, columns.memory_unit)
    memory[failed] = np.nan
    empty = np.isnan(seconds) & np.isnan(memory) & ~failed
    log.notes.add_rows(log.rows[used & empty], "dropped", "no throughput, step time or peak memory above 0")
    values = [_each_distinct(log.text(plain_name(key)), _canonical).tolist() for key in variants]
    pairs = [
        tuple((key, value) for key, value in zip(variants, row, strict=True) if value)
        for _, *row in zip(batch, *values, strict=True)
    ]
    runs = log.rows.assign(
        network=log.networks(),
        method=log.methods(),
        variant=pd.Series(pairs, dtype=object),
        batch_size=batch.astype(np.int64),
        step_time_s=seconds,
        memory_bytes=memory,
        memory_unit=np.where(failed, "", units),
        failed=failed,
        wanted=wanted,
    )
    # Memory rows and failed rows may lack a key of the filter, and still belong to a series that passes it.
    return runs[used & ~empty & (wanted | np.isnan(seconds))]


def read_logs(config: TrainingConfig, encoding: str | None = None) -> Logs:
    """The logs of `feedbench.watch` hold no runs, and are passed over."""
    columns, variants, where = config.columns, config.variants, config.where
    own = {role: name for role in _KEYS if (name := getattr(columns, role, None))}
    names = {role: [own[role]] if role in own else usual for role, usual in _KEYS.items()}
    # A key that the user gave to one role leaves the others.
    taken = set(map(plain_name, own.values()))
    keys = {
        role: [key for key in map(plain_name, each) if role in own or key not in taken] for role, each in names.items()
    }
    if not keys["batch_size"]:
        raise UserError("config key training.columns: batch_size is given to another role; name the batch size too.")
    spelled = {plain_name(name): (name,) for name in (*where, *variants, *(x for each in names.values() for x in each))}
    claimed = taken | set(map(plain_name, variants))
    notes, runs, logs = RowNotes(), [], []
    for name, path in log_files(config.logs or [], notes).items():
        if is_watch_log(path):
            continue
        opened = open_log(name, Wanted(path, spelled, keys["batch_size"][:1]), encoding, notes)
        log = _Log(name, opened, keys, config.rename_methods, notes, claimed)
        if not any(log.keys[role] for role in _MEASURES):
            raise UserError(
                f"{path}: no key holds a throughput (ips), a step time (batch_time) or a peak memory (peak); "
                "name yours in training.columns."
            )
        runs.append(_runs(log, columns, variants, *_filter(log, where, keys)))
        logs.append(log)

    def absent(name: str) -> bool:
        return not any(plain_name(name) in log.table for log in logs)

    needed = {name: f"columns.{role}" for role, name in own.items()}
    needed |= {name: "where" for name in where if plain_name(name) not in ("network", "method", *keys["method"])}
    for name in filter(absent, needed):
        raise UserError(f"config key training.{needed[name]}: no log has the key {quoted(name)}; check its spelling.")
    table = pd.concat(runs, ignore_index=True)
    if not table["wanted"].any():
        raise _nothing_left(logs, bool(where), notes)
    warnings = [warning for log in logs for warning in (*log.table.warnings, *_pooled(log, spelled))]
    return Logs(table, notes, list(filter(absent, variants)), warnings)


def _pooled(log: _Log, known: Collection[str]) -> list[str]:
    measures = {key for role in _MEASURES for key in log.keys[role]}
    keys = [log.networks(), *(log.text(key) for key in known if key in log.table and key not in measures)]
    unnoted = np.zeros(len(log.rows), bool)
    speeds = log.numbers("samples_per_s" if log.keys["samples_per_s"] else "step_time", unnoted)
    return [
        f"{log.table.path}: rows that differ in {quoted(header)} differ in speed, but are pooled as repeats. Name that "
        "key in training.columns.network, training.columns.method or training.variants."
        for header in hidden_series(log.table, known, keys, speeds)
    ]


def _nothing_left(logs: Sequence[_Log], filtered: bool, notes: RowNotes) -> UserError:
    if filtered or not notes.rows:
        networks = ", ".join(sorted({name for log in logs for name in log.networks().unique()})[:12])
        methods = ", ".join(sorted({name for log in logs for name in log.methods().unique()})[:12])
        return UserError(
            f"config key training.where: no usable row of the logs has all these values; they hold the networks "
            f"{networks} and the methods {methods}."
        )
    file, line, _, reason = next(row for row in notes.rows if row[1])
    return UserError(f"{file}, line {line}: {reason}, and no other row is usable; check training.columns.")
