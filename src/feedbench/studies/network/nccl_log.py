"""Reads what nccl-tests print."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.errors import UserError
from feedbench.studies.network.config import collective_name
from feedbench.studies.network.timings import Run, lines_named, plain_lines
from feedbench.units import counted

SIGNATURE = re.compile(r"#\s*(nThread\s+\d|Collective\stest\sstarting|size\s+count\s+type)")
_NAME = re.compile(r"# *Collective test starting: *(\S+)")
_RANK = re.compile(r"# *Rank +(\d+) +(?:Group +(\d+) +)?Pid +(\d+) +on +(\S+) +device +\d+ +\[[^]]*\] *(.*)")
_NUMBER = re.compile(r"\d+(\.\d*)?([eE][+-]?\d+)?")


@dataclass
class _Test:
    """The output of one program."""

    line: int
    name: str | None = None
    started: bool = False
    finished: bool = False
    hosts: dict[int, str] = field(default_factory=dict)
    processes: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The pid and the host of each rank, of all groups."""
    device: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[tuple[int, list[str]]] = field(default_factory=list)

    def cells(self, row: list[str], *names: str) -> list[str]:
        """Out of place first, then in place."""
        return [cell for column, cell in zip(self.header, row, strict=False) if column in names]


def _split_tests(path: Path, text: str) -> list[_Test]:
    tests = [_Test(1)]
    for number, line in plain_lines(text):
        name, start = _NAME.match(line), re.match(r"# *nThread ", line)
        rank, words, test = _RANK.match(line), line.lstrip("#").split(), tests[-1]
        header = words[:2] == ["size", "count"]
        # A line that the present test is already past belongs to the next.
        if (
            (name and test.name)
            or ((name or start) and test.started)
            or ((name or start or rank) and test.header)
            or (header and test.finished)
        ):
            tests.append(test := _Test(number))
        if name:
            test.name = name[1]
        elif start:
            test.started = True
        elif rank:
            if test.processes.setdefault(int(rank[1]), (rank[3], rank[4])) != (rank[3], rank[4]):
                raise UserError(
                    f"{path}, line {number}: a second process calls itself rank {rank[1]}, so the processes ran apart "
                    "and timed no link between them; build nccl-tests with MPI=1, and start it with that MPI."
                )
            # With NCCL_TESTS_SPLIT, each group runs a collective of its own.
            if not int(rank[2] or 0):
                test.hosts[int(rank[1])], test.device = rank[4], rank[5]
        elif header:
            if "cputime" in words:
                raise UserError(
                    f"{path}, line {number}: cputime is the time to launch a collective, not to finish it; run "
                    "nccl-tests without -C 1."
                )
            test.header = words
        elif re.match(r"# *(Out of bounds|Avg bus bandwidth|Collective test concluded)", line):
            test.finished = True
        elif test.header and not test.finished and re.match(r"\d+(\s+\d|$)", line):
            test.rows.append((number, words))
    return tests


def _has_ratio(test: _Test, row: list[str], ratio: float) -> bool:
    """Of bus to algorithm bandwidth, as far as their printed digits tell."""
    algorithm, bus = float(test.cells(row, "algbw")[0]), float(test.cells(row, "busbw")[0])
    return abs(bus - algorithm * ratio) <= 0.015 + 0.01 * bus


def _lacks_ranks(test: _Test, row: list[str], collective: str | None) -> bool:
    """A gap shows in the numbers of the ranks. The loss of the last ones shows only in the bus bandwidth."""
    share = 1 - 1 / len(test.hosts)
    known = collective in (None, "all_reduce", "all_gather", "reduce_scatter")
    odd = known and not any(_has_ratio(test, row, ratio) for ratio in (1, share, 2 * share))
    return odd or len(test.processes) != max(test.processes) + 1


def _infer_collective(test: _Test, row: list[str]) -> str | None:
    """Older versions do not name the collective. Its ratio of bus to algorithm bandwidth gives it away."""
    ranks, algorithm = len(test.hosts), float(test.cells(row, "algbw")[0])
    checks = test.cells(row, "#wrong", "error")
    # alltoall and sendrecv, which resemble other collectives, are told apart by having no check in place.
    unchecked = "N/A" in checks
    if ranks < 2 or algorithm < 0.05 or test.cells(row, "root") not in ([], ["-1"]):
        return None
    reduces = test.cells(row, "redop") not in ([], ["none"])
    if reduces and _has_ratio(test, row, 2 * (ranks - 1) / ranks) and (ranks > 2 or not unchecked):
        return "all_reduce"
    if _has_ratio(test, row, (ranks - 1) / ranks) and (reduces or not unchecked):
        return "reduce_scatter" if reduces else "all_gather"
    return None


def _is_complete(test: _Test, row: list[str]) -> bool:
    groups = [test.cells(row, "time"), test.cells(row, "algbw"), test.cells(row, "busbw")]
    numbers = [cell for group in groups for cell in group]
    return len(row) >= len(test.header) and all(groups) and all(map(_NUMBER.fullmatch, numbers))


def read_nccl_log(path: Path, text: str, warn: Callable[[str], None]) -> list[Run]:
    """The out-of-place times of every test in the file."""
    runs, broken, wrong = [], [], []
    for test in _split_tests(path, text):
        rows = []
        for number, row in test.rows:
            if not _is_complete(test, row):
                broken.append(number)
            elif any(cell.isdigit() and int(cell) for cell in test.cells(row, "#wrong")):
                wrong.append(number)
            else:
                rows.append(row)
        if test.finished and not test.header:
            warn(f'{path}: the test from line {test.line} is left out, as its "# size count" line is lost or garbled.')
        elif not test.finished:
            warn(
                f"{path}: the log is cut short in {test.name or 'the test'} from line {test.line}, after "
                f"{counted(len(rows), 'complete row')}. All complete rows are used."
            )
        if rows:
            largest = max(rows, key=lambda row: int(row[0]))
            collective = (collective_name(test.name) or test.name) if test.name else _infer_collective(test, largest)
            timings = [(float(row[0]), float(test.cells(row, "time")[0]) / 1e6) for row in rows]
            ranks, nodes = len(test.hosts), len(set(test.hosts.values()))
            if ranks and _lacks_ranks(test, largest, collective):
                warn(f"{path}: some Rank lines after line {test.line} are missing or garbled.")
                ranks = nodes = 0
            runs.append(Run(test.line, collective, ranks or None, nodes or None, test.device, timings))
    if broken:
        warn(f"{path}, {lines_named(broken)}: left out, as incomplete or mixed with other output.")
    if wrong:
        warn(f"{path}, {lines_named(wrong)}: left out, since nccl-tests found wrong results there.")
    return runs
