"""Reads what the OSU micro-benchmarks print."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.errors import UserError
from feedbench.studies.network.config import collective_name
from feedbench.studies.network.timings import Run, lines_named, plain_lines

SIGNATURE = re.compile(r"#\s*(OSU\s.*Test|Size\s+(Avg )?Latency)")
_TITLE = re.compile(r"# *OSU \S+ (.*?) *(?:Personalized Exchange )?(?:Latency )?Test")
_ROW = re.compile(r"(?:(\d+), *)?(\d+)\s+(\d+(?:\.(\d*))?)(\s.*)?")


@dataclass
class _Test:
    """The output of one program."""

    line: int
    collective: str | None = None
    rows: list[tuple[int, re.Match[str]]] = field(default_factory=list)


def _split_tests(path: Path, text: str, broken: list[int]) -> list[_Test]:
    tests: list[_Test] = []
    for number, line in plain_lines(text):
        if title := _TITLE.match(line):
            tests.append(_Test(number, collective_name(title[1]) or title[1].lower() or None))
        elif re.match(r"# *Size\s", line):
            if not re.match(r"# *Size\s+(Avg )?Latency *\(us\)", line):
                raise UserError(f"{path}, line {number}: this OSU test gives no latency in µs; run osu_allreduce.")
            if not tests or tests[-1].rows:
                tests.append(_Test(number, tests[-1].collective if tests else None))
        elif tests and re.match(r"\d+(,|\s+-?\d|\s+\S+$|$)", line):
            if row := _ROW.fullmatch(line):
                tests[-1].rows.append((number, row))
            else:
                broken.append(number)
    return tests


def read_osu_log(path: Path, text: str, warn: Callable[[str], None]) -> list[Run]:
    """The average latencies. A size may have the rank count and a comma before it."""
    runs: dict[tuple[int, str | None], Run] = {}
    broken: list[int] = []
    wrong: list[int] = []
    for test in _split_tests(path, text, broken):
        # Every time has the same number of decimals, so a last one with fewer was cut off, or is other output.
        while test.rows and len(test.rows[-1][1][4] or "") < len(test.rows[0][1][4] or ""):
            broken.append(test.rows.pop()[0])
        for number, row in test.rows:
            if re.search(r"(?i)\bfail", row[5] or ""):
                wrong.append(number)
                continue
            new = Run(test.line, test.collective, int(row[1]) if row[1] else None, hardware="MPI", bytes_per_rank=True)
            runs.setdefault((test.line, row[1]), new).rows.append((float(row[2]), float(row[3]) / 1e6))
    if broken:
        warn(f"{path}, {lines_named(sorted(broken))}: left out, as cut short or garbled. All complete rows are used.")
    if wrong:
        warn(f"{path}, {lines_named(wrong)}: left out, since OSU's validation says Fail there.")
    return list(runs.values())
