"""Normalised values as a table, so that delivering them costs one look-up for each byte."""

from collections.abc import Sequence

import numpy as np
import torch


def value_table(
    dtype: torch.dtype, mean: Sequence[float] | float | None = None, std: Sequence[float] | float | None = None
) -> np.ndarray:
    """What ToTensor and Normalize make of each byte in each channel. NumPy has no bfloat16, so that comes as int16."""
    exact = torch.promote_types(dtype, torch.float32)
    shift, spread = (
        torch.as_tensor(default if given is None else given, dtype=exact).reshape(-1, 1)
        for given, default in ((mean, 0), (std, 1))
    )
    table = ((torch.arange(256, dtype=exact).div(255).expand(3, 256) - shift) / spread).to(dtype).contiguous()
    return (table.view(torch.int16) if dtype == torch.bfloat16 else table).numpy()


def look_up(table: np.ndarray, pixels: np.ndarray, target: np.ndarray) -> None:
    for channel in range(3):
        target[..., channel] = table[channel].take(pixels[..., channel])
