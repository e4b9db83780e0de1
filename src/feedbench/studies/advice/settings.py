"""The settings of the advice's stages. Planning imports this module, so it stays light."""

from dataclasses import dataclass, field
from typing import Any, Literal

from feedbench.settings import Unkeyed
from feedbench.studies.loaders.settings import Limits

Goal = Literal["feed", "fastest"]
AUGMENTED = "augmented"
"""In quality_crops.npz, the start of the names of crops that a recipe has augmented."""
DOUBTED = "doubted"
"""A file beside recommendation.json that says that its timings cannot be trusted."""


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
    views: int
    """How many `loaders.views` are cut from each picture. 0 stands for one crop that is not in a list."""
    source_side: int = 0
    """The long side of a typical picture, or 0 if the user chose the size."""
    folder: str | None = None
    """The source, if `open_loader` can list it by itself."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those with which `open_loader` does the work that was measured."""
    recipe: str | None = None
    """The steps that every candidate ran, from `loaders.recipe` or from the user's own loader."""
    source: dict[str, Any] = field(default_factory=dict)
    """The keys with which `open_loader` lists `folder`."""


@dataclass(frozen=True)
class RecommendSettings(DemandSettings):
    node: Node
    limits: Limits
    context: Context
    goal: Goal
    remeasure: bool


@dataclass(frozen=True)
class CheckSettings(DemandSettings):
    accelerators: int
    python_share: float
    limits: Limits
    seconds: float
    """The least time for which a loader is fed to the consumers."""
    with_fastest: bool
    """Check the fastest rung too, beside the baseline and the first rung that feeds."""
    gpu: bool
    """The consumers should run on GPUs."""
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class ForecastSettings:
    node: Node
    counts: list[int]
    """The accelerator counts to forecast."""
    shard_samples: int
    """Of the export."""


@dataclass(frozen=True)
class QualitySettings:
    count: int
    """The most pictures to compare."""
    pipeline: str
    size: int
    crops: dict[str, Any]
    """The keys under `loaders` that shape the crops, where they differ from their default."""
    interpolation: str
    seed: int
    options: dict[str, Any]
    """All the keys that describe the delivered pictures."""
    code: list[str]
    probe_model: str | None
    probe_code: list[str]
    """The checksums of the code of the user's own model, so that editing it compares again."""
    demo: bool


def names_a_function(probe_model: str) -> bool:
    """timm's own names may hold a colon too."""
    return ":" in probe_model and not probe_model.startswith(("hf-hub:", "hf_hub:", "local-dir:"))
