"""Checks the arguments of `open_loader`, and brings them into the form that engines take."""

from typing import Any

import numpy as np
import torch


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def chances(weights: Any, labels: np.ndarray) -> np.ndarray:
    if isinstance(weights, str):
        if weights != "balanced":
            raise ValueError(f'weights must be "balanced" or a number for each sample, not "{weights}"')
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights = 1 / counts[classes]
    values = np.asarray(weights.cpu().double().numpy() if torch.is_tensor(weights) else weights, np.float64)
    if values.shape != labels.shape:
        raise ValueError(f"weights has the shape {values.shape}, and the split has {len(labels):,} samples")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite and not negative, and one at least must be above 0")
    values = values / values.max()
    return np.asarray(values / values.sum())
