"""Reads what the OSU micro-benchmarks print."""

import re
from collections.abc import Callable
from pathlib import Path

from feedbench.config.network import collective_name
from feedbench.errors import UserError
from feedbench.network.timings import Run, lines_named, plain_lines

SIGNATURE = re.compile(r"#\s*(OSU\s.*Test|Size\s+(Avg )?Latency)")
_TITLE = re.compile(r"# *OSU \S+ (.*?) *(?:Personalized Exchange )?(?:Latency )?Test")
_ROW = re.compile(r"(?:(\d+), *)?(\d+)\s+(\d+(?:\.(\d*))?)(\s.*)?")


def read_osu_log(path: Path, text: str, warn: Callable[[str], None]) -> list[Run]:
    """The average latencies. A size may have the rank count and a comma before it."""
    runs: dict[tuple[int, str | None], Run] = {}
    title_line, collective, decimals, broken = 1, None, 0, []
    unended = text.count("\n") + 1
    for number, line in plain_lines(text):
        if title := _TITLE.match(line):
            title_line, collective, decimals = number, collective_name(title[1]) or title[1].lower() or None, 0
        elif re.match(r"# *Size\s", line) and not re.match(r"# *Size\s+(Avg )?Latency *\(us\)", line):
            raise UserError(f"{path}, line {number}: this OSU test gives no latency in µs; run osu_allreduce.")
        elif re.match(r"\d+(,|\s+-?\d|\s+\S+$|$)", line):
            row = _ROW.fullmatch(line)
            # Every time has the same number of decimals, so one with fewer was cut off.
            if not row or len(row[4] or "") < (decimals if number == unended else 0):
                broken.append(number)
                continue
            decimals = len(row[4] or "")
            new = Run(title_line, collective, int(row[1]) if row[1] else None, hardware="MPI", bytes_per_rank=True)
            runs.setdefault((title_line, row[1]), new).rows.append((float(row[2]), float(row[3]) / 1e6))
    if broken:
        warn(f"{path}, {lines_named(broken)}: left out, as cut short or garbled. All complete rows are used.")
    return list(runs.values())
