"""Reads any file of collective timings, and completes what it does not say from the config."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from feedbench.errors import UserError
from feedbench.fitting.rank_counts import Layout
from feedbench.studies.network import nccl_json, nccl_log, osu_log
from feedbench.studies.network.config import MAX_RANKS, NetworkLog
from feedbench.studies.network.timing_table import read_timing_table
from feedbench.studies.network.timings import Run, lines_named
from feedbench.tables.user_text import read_text
from feedbench.units import counted

MAX_FILE_BYTES = 64 * 2**20
MAX_SERIES = 200
_DISAGREEING = 1.5
SERIES = ["source", "collective", "ranks", "nodes"]
COLUMNS = [*SERIES, "bytes", "seconds", "hardware", "note"]
Warn = Callable[[str], None]


def _read_runs(path: Path, encoding: str | None, warn: Warn) -> list[Run]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path}: a log may hold at most 64 MiB; remove the debug output, or give a part of it.")
    with path.open("rb") as file:
        text = "" if file.read(4) == b"PAR1" else read_text(path, encoding, warn)
    if nccl_json.SIGNATURE.match(text):
        return nccl_json.read_nccl_json(path, text, warn)
    nccl, osu = nccl_log.SIGNATURE.search(text), osu_log.SIGNATURE.search(text)
    if nccl and osu:
        raise UserError(f"{path}: this holds output of both nccl-tests and OSU; give each in a file of its own.")
    if nccl:
        return nccl_log.read_nccl_log(path, text, warn)
    return osu_log.read_osu_log(path, text, warn) if osu else read_timing_table(path, encoding)


def _count_in_name(path: Path, words: str) -> int | None:
    """A count stands before its word. In `gpus_8_nodes_1` it does not, so such a name says nothing."""
    if re.search(r"(?<!\d)(?<!\d[-_ ])(rank|gpu|proc|node)s?[-_ ]\d", path.name.lower()):
        return None
    found = re.findall(rf"(?<![a-z\d])([1-9]\d{{0,3}})[-_ ]?(?:{words})s?(?![a-z])", path.name.lower())
    return int(found[0]) if len(found) == 1 else None


def _complete(run: Run, log: NetworkLog, per_node: int, warn: Warn) -> Run:
    path = log.path

    def missing(what: str, example: str) -> UserError:
        return UserError(
            f"{path}, line {run.line}: the log does not give {what}; write its entry of network.logs as "
            f"{{path: {path.name}, {example}}}{run.other_cure}."
        )

    collective, ranks, nodes = run.collective or log.collective, run.ranks or log.ranks, run.nodes or log.nodes
    if not collective:
        if not (collective := run.likely_collective):
            raise missing("the collective", "collective: all_reduce")
        warn(
            f"{path} does not name its collective, so {collective} is assumed; if not, set collective in network.logs."
        )
    named_nodes, assumption = _count_in_name(path, "node"), ""
    if not ranks:
        ranks = _count_in_name(path, "rank|gpu|proc") or named_nodes
        if not ranks:
            raise missing("the number of ranks", "ranks: 8")
        warn(f"{path} does not give its ranks, so {ranks} is taken from its name; if not, set ranks in network.logs.")
    if not nodes and named_nodes and named_nodes <= ranks:
        nodes = named_nodes
    if not nodes:
        nodes = Layout.filling(ranks, per_node).nodes
        assumption = "the log does not give its nodes"
        warn(
            f"{path} does not give its nodes, so {per_node} of its ranks are assumed on each "
            "(advice.accelerators_per_node); if not, set nodes in network.logs."
        )
    if nodes > ranks or ranks > MAX_RANKS:
        raise UserError(
            f"{path}, line {run.line}: {ranks:,} ranks on {nodes:,} nodes; expected a rank on every node, and at most "
            f"{MAX_RANKS:,} ranks."
        )
    factor = ranks if run.bytes_per_rank and collective in ("all_gather", "alltoall") else 1
    rows = [(size * factor, seconds) for size, seconds in run.rows]
    return replace(run, collective=collective, ranks=ranks, nodes=nodes, rows=rows, assumption=assumption)


def _warn_of_disagreement(path: Path, runs: list[Run], warn: Warn) -> None:
    """Runs of one collective and layout count as repeats, which is wrong if something else changed between them."""
    rows = [(run.collective, run.ranks, run.nodes, run.line, *row) for run in runs for row in run.rows if all(row)]
    table = pd.DataFrame(rows, columns=[*SERIES[1:], "line", "bytes", "seconds"])
    for (collective, *_), series in table.groupby(SERIES[1:]):
        times = series.groupby(["bytes", "line"])["seconds"].median().groupby("bytes").agg(["min", "max", "size"])
        factor = (times["max"] / times["min"])[times["size"] > 1].quantile(0.75)
        if factor > _DISAGREEING:
            warn(
                f"{path}, {lines_named(sorted(set(series['line'])))}: these runs of {collective} count as repeats, but "
                f"differ by a factor of {factor:.1f}. If their ranks or settings differ, give each a file of its own."
            )


def read_log(log: NetworkLog, source: str, per_node: int, warn: Warn, encoding: str | None = None) -> pd.DataFrame:
    """A row per timing, with `COLUMNS`. The size of an all-gather is the total that is gathered."""
    runs = _read_runs(log.path, encoding, warn)
    for key in ("collective", "ranks", "nodes"):
        stated, given = {getattr(run, key) for run in runs}, getattr(log, key)
        if runs and given and not stated & {given, None}:
            raise UserError(
                f"{log.path}: network.logs says {key}: {given}, but the log says "
                f"{', '.join(sorted(map(str, stated)))}; remove that key from its entry."
            )
    complete = [_complete(run, log, per_node, warn) for run in runs]
    _warn_of_disagreement(log.path, complete, warn)
    rows = [
        (source, run.collective, run.ranks, run.nodes, *row, run.hardware, run.assumption)
        for run in complete
        for row in run.rows
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    # A collective of nothing, or with nobody, returns at once and says nothing about the network.
    idle = (table["bytes"] == 0) | (table["seconds"] == 0) | (table["ranks"] == 1)
    if idle.any():
        warn(f"{log.path}: left out {counted(int(idle.sum()), 'row')} with no bytes, no time or a single rank.")
    if table[~idle].groupby(SERIES).ngroups > MAX_SERIES:
        raise UserError(f"{log.path}: more than {MAX_SERIES} combinations of collective and ranks; give fewer.")
    return table[~idle].astype({"bytes": "int64"})
