"""What every reader of collective timings returns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIXES = (
    r"[^#<]{0,80}<std(?:out|err)>:",  # mpirun --tag-output or --timestamp-output
    r"\[[^]]{0,80}\]:?",  # mpiexec -l, torchrun
    r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.,]+(?:Z|[+-][\d:]+)?",  # kubectl logs --timestamps, CI
    r"(?=[A-Za-z._-]*\d)[\w.-]+:(?=\s|$)",  # srun --label, pdsh
)
_PREFIX = re.compile(rf"^(?:\s*(?:{'|'.join(_PREFIXES)})){{1,4}}")
# A run that was killed leaves its last line open, and the next run's first line continues it.
_HEADING = re.compile(r"(?=# *(?:nThread|Collective test starting|nccl-tests version|Rank|OSU)\b)")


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
    other_cure: str = ""
    """Another way than the config to supply what the file does not say."""


def plain_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines with their numbers, without what a launcher added."""
    for number, line in enumerate(text.split("\n"), 1):
        for part in _HEADING.split(_PREFIX.sub("", _COLOUR.sub("", line).replace("\xa0", " "))):
            yield number, part.strip()


def lines_named(numbers: list[int]) -> str:
    shown = ", ".join(map(str, numbers[:5])) + (f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else "")
    return f"line{'s' if len(numbers) > 1 else ''} {shown}"
