"""The keys under `advice`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from feedbench.sections import Section, Size


class AdviceConfig(Section):
    """The forecast and the recommendation."""

    goal: Literal["feed", "fastest"] = "feed"
    """feed: the least lossy form that meets the demand. fastest: the fastest within the limits."""
    accelerators: list[Annotated[PositiveInt, Field(le=65536)]] = Field([1, 2, 4, 8, 16, 32, 64], min_length=1)
    """The accelerator counts to forecast."""
    accelerators_per_node: PositiveInt | None = None
    """Default: the NVIDIA GPUs of this machine, or 1."""
    cores_per_node: PositiveInt | None = None
    """A training node's CPU cores. Default: those measured on."""
    demand: PositiveFloat | Literal["resnet50-a100", "resnet50-h100"] | None = None
    """Samples/s per accelerator, resnet50-a100 or resnet50-h100. Default: from your training logs, else
    resnet50-a100."""
    network: str | None = None
    """Which network of the training logs sets the demand."""
    python_share: float = Field(0.2, ge=0, lt=1)
    """The share of a training step that runs in Python."""
    disk_budget: Size | None = None
    """The most disk for the whole converted dataset, such as 500GB."""
    min_psnr: NonNegativeFloat | None = None
    """The least PSNR, in dB, of the worst sampled picture after lossy coding."""
    probe_model: str | None = Field(None, min_length=1)
    """A trained model that compares the encodings: module:function, or a timm name, whose weights are downloaded."""
