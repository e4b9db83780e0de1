"""The settings of the training study's stages. Planning imports them, so this module stays light."""

from dataclasses import asdict, dataclass
from typing import Any

from feedbench.plugins import source_digest
from feedbench.settings import Unkeyed
from feedbench.studies.training.config import Method, TrainingConfig
from feedbench.studies.workload.settings import BUILT_IN, CudaTuning, ModelSettings

# On a CPU the built-in network would never run out of memory, and there would be nothing to decide.
DEMO_DEVICE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class ProfileSettings:
    model: ModelSettings
    device: str
    gpu: bool
    """Whether the plan expects the steps to run on a GPU."""
    optimizer: str
    methods: list[Method]
    checkpoint_modules: list[str] | None
    swap_dir: str | None
    batch_sizes: list[int] | None
    sizes: int
    """How many batch sizes are chosen when none are given."""
    longest_step_s: float | None
    repeats: int
    most_repeats: int
    """While a verdict is open."""
    seconds: float
    seed: int
    timeout_s: Unkeyed[float]

    @property
    def usual_budget_bytes(self) -> float | None:
        """On a CPU, without `training.device_memory`. A change of that key must not need a new profile."""
        return None if self.model.model else TrainingConfig().usable_share * DEMO_DEVICE_BYTES


@dataclass(frozen=True)
class DecisionSettings:
    """What turns the measured points into a largest batch and a verdict, wherever they came from."""

    device_memory: int | None
    usable_share: float
    use_failures: bool
    seed: int


@dataclass(frozen=True)
class ProfileFitSettings(DecisionSettings):
    own: bool
    """Whether the profiled model is the user's."""


@dataclass(frozen=True)
class LogReading:
    """The keys of `training` that say how the logs are read. All enter the digest, also at their defaults."""

    logs: list[str]
    columns: dict[str, str | None]
    variants: list[str]
    rename_methods: dict[str, str]
    where: dict[str, Any]

    def as_config(self) -> TrainingConfig:
        return TrainingConfig(**asdict(self))


@dataclass(frozen=True)
class LogFitSettings(DecisionSettings):
    reading: LogReading
    files: list[str]
    """A fingerprint of each path in the logs."""
    own_variants: bool
    """Whether the user set training.variants."""
    text_encoding: str | None = None


def model_settings(training: TrainingConfig, gpu: bool = False) -> ModelSettings:
    model = training.model
    return ModelSettings(
        model=model,
        name=model.rpartition(":")[2] if model else BUILT_IN,
        source=source_digest(model) if model and ":" in model else None,
        input_shape=training.input_shape or ([3, 224, 224] if model else [3, 32, 32]),
        precision=training.precision,
        tuning=CudaTuning(training.cudnn_benchmark, training.channels_last, training.tf32) if gpu else None,
    )
