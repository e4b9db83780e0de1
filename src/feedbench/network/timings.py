"""What every reader of collective timings returns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

# What mpirun --tag-output, srun --label and torchrun put before a line, and a terminal's colours.
_DECORATION = re.compile(r"^\s*(\[[\w,]+\](<std(out|err)>)?:|\d+:(?=\s|$))|\x1b\[[0-9;]*m")


@dataclass
class Run:
    """One collective over one set of ranks. None stands for what the file does not say."""

    line: int
    collective: str | None = None
    ranks: int | None = None
    nodes: int | None = None
    hardware: str = ""
    rows: list[tuple[float, float]] = field(default_factory=list)
    """(bytes, seconds)."""
    bytes_per_rank: bool = False
    """Whether an all-gather's size is one rank's part, and not the total."""
    likely_collective: str | None = None
    """What it is taken for if neither the file nor the config says."""
    assumption: str = ""


def plain_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines with their numbers, without what a launcher added."""
    for number, line in enumerate(text.split("\n"), 1):
        yield number, _DECORATION.sub("", line).replace("\xa0", " ").strip()


def lines_named(numbers: list[int]) -> str:
    shown = ", ".join(map(str, numbers[:5])) + (f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else "")
    return f"line{'s' if len(numbers) > 1 else ''} {shown}"
