"""What identifies the profiled model, worked out without importing torch."""

from typing import Any

from feedbench.plugins import source_digest
from feedbench.studies.training.config import TrainingConfig

BUILT_IN = "built-in convnet"
BUILT_IN_NOTE = "Measured on feedbench's small built-in network, not on your model; set training.model."


def model_settings(training: TrainingConfig) -> dict[str, Any]:
    """Plain values for a digest, from which `models.build_workload` makes the model and its batches."""
    model = training.model
    return {
        "model": model,
        "name": model.rpartition(":")[2] if model else BUILT_IN,
        "source": source_digest(model) if model and ":" in model else None,
        "input_shape": training.input_shape or ([3, 224, 224] if model else [3, 32, 32]),
        "precision": training.precision,
    }


def model_libraries(training: TrainingConfig) -> tuple[str, ...]:
    """The distributions whose versions decide what the model is."""
    return ("torch", "torchvision") if training.model else ("torch",)
