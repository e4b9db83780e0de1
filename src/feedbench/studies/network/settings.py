"""The settings of the network study's stages. Planning imports them, so this module stays light."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.settings import Unkeyed
from feedbench.studies.workload.settings import ModelSettings

CONTENTION = ["contention", "contention_low", "contention_high"]
LOOPBACK = "loopback"
"""The source of the timings among local ranks."""
LOOPBACK_NOTE = "The timings are of ranks on one machine (loopback), not of a network; set network.logs."


@dataclass(frozen=True)
class MessageGrid:
    """Which message sizes are timed, how often and for how long."""

    most_bytes: int
    repeats: int
    seconds: float
    device: str


@dataclass(frozen=True)
class CollectiveSettings:
    ranks: int
    grid: MessageGrid
    timeout_s: Unkeyed[float]
    gpu: bool = False
    """Whether the plan expects it to run on a GPU."""


@dataclass(frozen=True)
class GradientSettings:
    model: ModelSettings | None
    """None beside a table of layers, when only top-k is timed. The batch size and the optimizer are then None too."""
    side_by_side: list[int]
    """The numbers of ranks that are also timed side by side."""
    batch_size: int | None
    optimizer: str | None
    device: str
    threads: int
    densities: list[float]
    """The user's comes first."""
    seconds: float
    timeout_s: Unkeyed[float]
    gpu: bool = False
    """Whether the plan expects it to run on a GPU."""


@dataclass(frozen=True)
class LogFacts:
    """An entry of network.logs, for a single file. All its keys enter the digest, also at their defaults."""

    path: Path
    ranks: int | None
    nodes: int | None
    collective: str | None


@dataclass(frozen=True)
class LogEntry:
    log: LogFacts
    source: str
    """The file's name in the tables."""
    content: str
    """Its fingerprint."""


@dataclass(frozen=True)
class FitSettings:
    logs: list[LogEntry]
    preset: str | None
    per_node: int | None
    """None without logs, which alone need it."""
    text_encoding: str | None = None


@dataclass(frozen=True)
class PredictionSettings:
    ranks: list[int] | None
    density: float
    layers: Path | None
    forward_s: float | None
    topk_constant: float | str | None
    content: str | None
    """The fingerprint of the table of layers."""
    model: str
    batch_size: int | None
    own_model: bool
    own_network: bool
    accelerators: list[int]
    per_node: int
    given_per_node: int | None
    """None if `per_node` is only this machine's count."""
    text_encoding: str | None = None
