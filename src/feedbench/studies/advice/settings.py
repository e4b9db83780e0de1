"""The settings of the advice's stages. Planning imports this module, so it stays light."""

from dataclasses import dataclass

from feedbench.settings import Unkeyed
from feedbench.studies.loaders.settings import Limits


@dataclass(frozen=True)
class Node:
    """One machine of the training job."""

    accelerators: int
    cores: int | None
    """None stands for those that the loaders were measured on."""
    python_share: float


@dataclass(frozen=True)
class DemandSettings:
    demand: float | str | None
    """Samples/s or a preset. None takes it from the training study."""
    network: str | None
    """Which of that study's networks."""


@dataclass(frozen=True)
class Context:
    """What the loaders were measured with, which recommendation.json repeats."""

    machine: str
    demo: bool
    pipeline: str
    size: int
    interpolation: str
    transform: str | None


@dataclass(frozen=True)
class RecommendSettings(DemandSettings):
    node: Node
    limits: Limits
    context: Context


@dataclass(frozen=True)
class CheckSettings(DemandSettings):
    accelerators: int
    python_share: float
    seconds: float
    fastest_only: bool
    """Check only the fastest finalist and the baseline."""
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class ForecastSettings:
    node: Node
    counts: list[int]
    """The accelerator counts to forecast."""
