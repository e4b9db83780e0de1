"""What identifies the profiled model, worked out without importing torch."""

from dataclasses import dataclass

BUILT_IN = "built-in convnet"
BUILT_IN_NOTE = "Measured on feedbench's small built-in network, not on your model; set training.model."


@dataclass(frozen=True)
class CudaTuning:
    """`TrainingConfig` explains each."""

    cudnn_benchmark: bool
    channels_last: bool
    tf32: bool


@dataclass(frozen=True)
class ModelSettings:
    """From these, `models.build_workload` makes the model and its batches."""

    model: str | None
    """A torchvision name or module:function. None stands for the built-in network."""
    name: str
    source: list[str] | None
    """The checksums of the user's code, so that an edited model is profiled again."""
    input_shape: list[int]
    precision: str
    tuning: CudaTuning | None = None
    """None where no GPU is planned."""

    @property
    def libraries(self) -> tuple[str, ...]:
        """The distributions whose versions decide what the model is."""
        return ("torch", "torchvision") if self.model else ("torch",)
