"""What `watch` found on one rank, how it says so, and its log. docs/reference/watch.md describes the format."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from feedbench.errors import UserError, one_line
from feedbench.units import format_seconds

FORMAT = "feedbench.watch"
FORMAT_VERSION = 2
"""Version 1 has the same keys, but left `restart_s` out of `wait_s`."""
_RESTARTS_FROM = 0.05


@dataclass(frozen=True)
class Watched:
    """Totals over the measured steps, of which there is at least one. Every rate is one rank's."""

    steps: int
    samples: int | None
    batch_size: int | None
    """This and `samples` are None if the batches did not show their size."""
    step_s: float
    wait_s: float
    restart_s: float
    """The waits at the turn of an epoch: for its first batch, and for the loader to end."""
    device: str
    """Whose clock was used: cuda or cpu."""
    rank: int
    world_size: int
    workers: int | None
    cores: int
    started: float
    ended: float
    """This and `started` are Unix times."""

    @property
    def wait_share(self) -> float:
        return self.wait_s / (self.step_s + self.wait_s)

    @property
    def samples_per_s(self) -> float:
        return (self.samples or 0) / (self.step_s + self.wait_s)

    @property
    def demand_samples_per_s(self) -> float:
        """The rate if no step had to wait."""
        return (self.samples or 0) / self.step_s

    def row(self) -> dict[str, Any]:
        counted = ("samples_per_s", "demand_samples_per_s")
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "wait_share": self.wait_share,
            **{name: getattr(self, name) if self.samples else None for name in counted},
            **asdict(self),
        }

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Watched":
        return cls(**{field.name: row[field.name] for field in fields(cls)})

    def sentence(self) -> str:
        amount, unit = (self.samples, "samples/s") if self.samples else (self.steps, "batches/s")
        seconds = self.step_s + self.wait_s
        text = (
            f"waited for data {self.wait_share:.0%} of the time; fed, this loop would do "
            f"{_rate(amount / self.step_s)} {unit}{' per rank' * (self.world_size > 1)} (now {_rate(amount / seconds)})"
        )
        if self.restart_s >= _RESTARTS_FROM * seconds:
            text += f". Restarting the loader for each epoch took {format_seconds(self.restart_s)} in all"
        return f"{text}."


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def slowest(ranks: Iterable[Watched]) -> Watched:
    """The rank that waits most. The others wait for its gradients, which looks like work, so it speaks for the job."""
    return max(ranks, key=lambda each: each.wait_share)


def is_watch_log(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"{FORMAT}"'.encode() in file.readline(4096)


def read_watch_log(path: Path) -> Watched:
    """The slowest rank of the latest run."""
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            row = json.loads(line)
        except ValueError:
            continue  # A job was killed while it wrote. Its earlier rows hold the totals until then.
        if isinstance(row, dict) and row.get("format") == FORMAT:
            rows.append(_checked(row, f"{path}, line {number}"))
    if not rows:
        raise UserError(f"{path}: no line is a whole row of feedbench.watch; run the watched loop again.")
    last = rows[-1]
    run = {row.rank: row for row in rows if row.ended >= last.started and row.world_size == last.world_size}
    found = slowest(run.values())
    if not found.samples:
        raise UserError(
            f"{path}: watch could not tell how many samples a batch holds; pass it batch_size= and run the loop again."
        )
    return found


def _checked(row: dict[str, Any], place: str) -> Watched:
    if row.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{place}: the log has format version {row.get('format_version')}, and this feedbench reads up to "
            f"{FORMAT_VERSION}; upgrade feedbench."
        )
    try:
        watched = Watched.from_row(row)
        if min(watched.steps, watched.step_s, watched.started, watched.ended) <= 0 or watched.samples_per_s < 0:
            raise ValueError("a count or a time is not above 0")
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{place}: the row is damaged ({one_line(error)}); delete the line.") from None
    return watched
